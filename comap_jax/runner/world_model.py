"""A world model by itself: batches of text in, and predictions or scores out."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from comap_jax.core import (
    WORLD_MODEL,
    Environment,
    Generate,
    History,
    Method,
    Program,
    RoleParams,
    Tokens,
    WorldModel,
)
from comap_jax.data.prompt_builder import truncate_text
from comap_jax.errors import UserError, shortened
from comap_jax.inference.imagined import Imagined
from comap_jax.inference.requests import Reply, T
from comap_jax.inference.service import Service
from comap_jax.runner import arguments

_CACHED_OPENINGS = 1024
Query = TypeVar("Query", bound=Hashable)
Texts = tuple[str, ...]


class Prediction(NamedTuple):
    """What a world model expects of one action. The last three are None unless it learned them."""

    observation: str
    """As prompts show it, so condensed if the run's are."""
    log_probability: float | None
    """Of that text and its end, in nats. None on a server, which scores nothing."""
    reward: float | None = None
    done: bool | None = None
    success: bool | None = None


class InteractiveWorldModel:
    """Any method's world model. It is greedy, and calls from several threads share its batches.

    A history is a list of strings: an observation, then actions and observations in turn. It is
    read as in training, where old turns are dropped and long ones cut. An action is taken as it
    is spelled, as a game takes it.
    """

    def __init__(self, method: Method, params: RoleParams, resources: contextlib.ExitStack) -> None:
        h, self._prompts, self._resources = method.harness, method.prompts, resources
        self.config, self.stage = method.config, h.stage
        # A prompted one reads the worked examples that are nearest to the task.
        self._model = functools.lru_cache(_CACHED_OPENINGS)(functools.partial(_of_agent, method))
        model = self._model("")
        self.predicts_outcomes = model.predicts_outcomes
        """Whether predictions have `reward`, `done` and `success`."""
        self.forgets_rejected: bool = (
            self.predicts_outcomes and self.config.values["lookahead.forget_rejected"]
        )
        """Whether it has learned from histories without the steps that were rejected."""
        self.scores = not self.config.model.url
        """Whether it gives log-probabilities."""
        role, _ = model.prompt(History((), ()), ())
        weights = {name: x for name, x in params.items() if name == role}
        new_engine = resources.enter_context(h.engines(weights, self.config.rollout.slots))
        self.costs = h.costs
        """The tokens that it has computed so far."""
        self._service = Service(functools.partial(new_engine, self.costs))
        resources.callback(self._service.close)

    def predict(
        self, histories: Sequence[Sequence[str]], actions: Sequence[str]
    ) -> list[Prediction]:
        """Returns what each action is expected to lead to, after its history."""
        plans = [(action,) for action in arguments.texts("actions", actions)]
        pasts = _histories(histories, actions=plans)
        return [first for (first,) in self._answer(self._roll_out, pasts, plans)]

    def rollout(
        self, histories: Sequence[Sequence[str]], plans: Sequence[Sequence[str]]
    ) -> list[list[Prediction]]:
        """Returns a prediction for every action of each plan, even past a predicted end."""
        checked = [
            arguments.texts(f"plans[{i}]", plan)
            for i, plan in enumerate(arguments.sequence("plans", plans))
        ]
        pasts = _histories(histories, plans=checked)
        return [list(steps) for steps in self._answer(self._roll_out, pasts, checked)]

    def log_probability(
        self,
        histories: Sequence[Sequence[str]],
        actions: Sequence[str],
        observations: Sequence[str],
    ) -> list[float]:
        """Returns the log-probability, in nats, that each action leads to just that observation."""
        actions, observations = (
            arguments.texts("actions", actions),
            arguments.texts("observations", observations),
        )
        pasts = _histories(histories, actions=actions, observations=observations)
        if not self.scores:
            raise UserError("This world model is on a server, which scores no text.")
        for i, observation in enumerate(observations):
            if not self.can_score(observation):
                raise UserError(
                    f"observations[{i}] cannot be scored whole: this model has learned to write "
                    f"at most {self.config.prompt.max_observation_tokens} tokens "
                    "(prompt.max_observation_tokens)."
                )
        return self._answer(self._score, pasts, list(zip(actions, observations, strict=True)))

    def environment(self, real: Environment) -> Environment:
        """Returns an environment with the tasks of `real`, in which every step is imagined."""
        if not isinstance(real, Environment):
            raise UserError(f"real must come from make_env, not be a {type(real).__name__}.")
        return Imagined(real, self)

    def shown(self, observation: str) -> str:
        """Returns a game's observation in the form in which the model would write it."""
        return self._prompts.shown(observation)

    def can_score(self, observation: str) -> bool:
        """Whether an observation is short enough for `log_probability`."""
        return self._whole(observation) is not None

    def can_read(self, action: str) -> bool:
        """Whether an action is short enough for its outcome to be asked for."""
        return len(self._spelled(action)) <= self.config.prompt.max_action_tokens

    def close(self) -> None:
        """Frees its caches, and closes any environment or connection."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(
        self,
        program: Callable[[WorldModel, History, Query], Program[T]],
        pasts: Sequence[Texts],
        queries: Sequence[Query],
    ) -> list[T]:
        """Each question is asked once, beside those with the same beginning."""
        pairs = list(zip(pasts, queries, strict=True))
        read = {past: self._read(past) for past in dict.fromkeys(pasts)}
        order = sorted(set(pairs))
        programs = [program(self._model(past[0]), read[past], query) for past, query in order]
        answers = dict(zip(order, self._service.run(programs), strict=True))
        return [answers[pair] for pair in pairs]

    def _read(self, past: Texts) -> History:
        prompts, limit = self._prompts, self.config.prompt.max_action_tokens
        history = prompts.start(past[0])
        for action, observation in zip(past[1::2], past[2::2], strict=True):
            history = prompts.extend(history, self._spelled(action)[:limit], observation)
        return history

    def _roll_out(
        self, model: WorldModel, history: History, plan: Texts
    ) -> Program[list[Prediction]]:
        """The plan is checked at once, before any program of the call has run."""
        actions = list(map(self._action, plan))

        def steps(history: History) -> Program[list[Prediction]]:
            predictions = []
            for action in actions:
                predictions.append((yield from self._predict(model, history, action)))
                history = self._prompts.extend(history, action, predictions[-1].observation)
            return predictions

        return steps(history)

    def _score(self, model: WorldModel, history: History, step: tuple[str, str]) -> Program[float]:
        role, prompt = model.prompt(history, self._action(step[0]))
        return self._force(role, prompt, self._prompts.encode_observation(step[1]))

    def _predict(self, model: WorldModel, history: History, action: Tokens) -> Program[Prediction]:
        role, prompt = model.prompt(history, action)
        reply = yield Generate(role, prompt, self.config.prompt.max_observation_tokens)
        text, state, score = self._prompts.chat.decode(reply.tokens), reply.tokens, _total(reply)
        if not self.scores:
            return Prediction(text, None)
        # A text has one score, however the model happened to spell it or to end it.
        whole = self._whole(text)
        if whole is not None and (whole, self._end(prompt)) != (state, reply.end):
            state, score = whole, (yield from self._force(role, prompt, whole))
        outcome = model.outcome(history, action, state, math.exp(score))
        return Prediction(text, score, *(yield from outcome))

    def _force(self, role: str, prompt: Tokens, state: Tokens) -> Program[float]:
        forced = state + self._end(prompt)
        return _total((yield Generate(role, prompt, len(forced), forced=forced)))

    def _end(self, prompt: Tokens) -> Tokens:
        """A prompted model answers in the agent's turn, and a trained one in the game's."""
        chat = self._prompts.chat
        is_prompted = prompt[-len(chat.to_agent) :] == chat.to_agent
        return (chat.to_user if is_prompted else chat.to_agent)[:1]

    def _whole(self, observation: str) -> Tokens | None:
        text, limit = self.shown(observation), self.config.prompt.max_observation_tokens
        if truncate_text(text, limit) != text:
            return None
        return tokens if len(tokens := self._prompts.chat.encode(text)) <= limit else None

    def _spelled(self, action: str) -> Tokens:
        return self._prompts.spell(truncate_text(action, self.config.prompt.max_action_tokens))

    def _action(self, action: str) -> Tokens:
        if not self.can_read(action):
            raise UserError(
                f"The action {shortened(action, 60)!r} is longer than this model's "
                f"prompt.max_action_tokens ({self.config.prompt.max_action_tokens})."
            )
        return self._spelled(action)


def no_world_model(name: str) -> UserError:
    return UserError(
        f"This run of {name} has no world model that predicts observations. Train a method with "
        "one, such as comap or comap_search."
    )


def _of_agent(method: Method, opening: str) -> WorldModel:
    model = method.agent(opening).world_model
    if model and model.decode(()) is not None:
        return model
    is_trained = WORLD_MODEL in method.trained_roles(method.config)
    if is_trained and not (model and model.predicts_outcomes):  # Its agent does without it.
        return WorldModel(method.prompts)
    raise no_world_model(method.config.method.name)


def _total(reply: Reply) -> float:
    return math.fsum([*reply.log_probs, reply.stop_log_prob or 0.0])


def _histories(histories: Any, **others: Sequence[Any]) -> list[Texts]:
    pasts = [
        arguments.texts(f"histories[{i}]", x)
        for i, x in enumerate(arguments.sequence("histories", histories))
    ]
    for i, past in enumerate(pasts):
        if len(past) % 2 == 0:
            raise UserError(
                f"histories[{i}] has {len(past)} texts. A history is an observation, then actions "
                "and observations in turn, so it ends with an observation."
            )
    for name, values in others.items():
        if len(values) != len(pasts):
            raise UserError(f"There are {len(pasts)} histories, but {len(values)} {name}.")
    return pasts
