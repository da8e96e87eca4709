"""A run's agent, to be called by hand, one part of its step at a time."""

import contextlib
import copy
from typing import Any, NamedTuple, Self

from comap_jax.core import (
    Agent,
    Decision,
    History,
    Method,
    Outcome,
    Program,
    Response,
    RoleParams,
    Step,
)
from comap_jax.data.plain_chat import PlainChat
from comap_jax.data.tasks import seed_of
from comap_jax.errors import UserError
from comap_jax.inference import scheduler
from comap_jax.inference.requests import T
from comap_jax.runner import arguments, inputs, loop, stored
from comap_jax.workdir import Workdir


class Reflection(NamedTuple):
    """What reflection gives. `refined` and `q` are None if its reply held no action."""

    refined: str | None
    p: float
    q: float | None


class Prompt(NamedTuple):
    """What a policy reads. `tokens` is None on a server, whose tokenizer is its own."""

    messages: list[dict[str, str]]
    tokens: list[int] | None


class InteractiveAgent:
    """Any method's agent, which plays one episode at a time.

    Example:
        agent.reset(game.observation)
        for _ in range(env.max_steps):
            if (outcome := game.step(agent.act())).done:
                break
            agent.observe(outcome.observation)
    """

    def __init__(self, method: Method, params: RoleParams, resources: contextlib.ExitStack) -> None:
        h, self._method, self._prompts = method.harness, method, method.prompts
        self.stage, self._resources = h.stage, resources
        self._engine = resources.enter_context(h.engines(method.acting(params), 1))(h.costs)
        self._episode: tuple[Agent, History] | None = None
        self._decision: Decision | None = None
        self._seed = self._calls = 0
        # This step's own responses, by action: spelled anew, one may lose its thought or not fit.
        self._responses: dict[str, Response] = {}

    def reset(self, observation: str, seed: int = 0) -> None:
        """Starts an episode from its first observation."""
        arguments.text("observation", observation)
        self._decision, self._seed, self._calls, self._responses = None, seed, -1, {}
        agent = self._method.agent(observation)
        self._episode = agent, self._run(agent.start(observation))

    def prompt(self) -> Prompt:
        """Returns exactly what the policy reads when it drafts the next action."""
        agent, history = self._now()
        chat, tokens = self._prompts.chat, agent.policy.prompt(history)
        if isinstance(chat, PlainChat):
            return Prompt(chat.messages(tokens), None)
        return Prompt(self._prompts.messages(tokens), list(tokens))

    def draft(self) -> str:
        """Returns the action that the policy would take without looking ahead."""
        agent, history = self._now()
        return self._keep(self._run(agent.policy.sample(history)))

    @property
    def can_imagine(self) -> bool:
        world_model = self._now()[0].world_model
        return world_model is not None and world_model.decode(()) is not None

    def imagine(self, action: str) -> str:
        """Returns the observation that the world model expects from `action`."""
        agent, history = self._now()
        if not (self.can_imagine and agent.world_model):
            raise UserError(f"This agent of {self._method.config.method.name} has no world model.")
        imagined = self._run(agent.world_model.predict(history, self._response(action)))
        return agent.world_model.decode(imagined) or ""

    def reflect(self, draft: str, imagined: str) -> Reflection:
        """Returns what the policy makes of a draft and a next state, before the gate."""
        agent, history = self._now()
        future = self._prompts.encode_observation(arguments.text("imagined", imagined))
        if not agent.reflector:
            raise UserError(f"This agent of {self._method.config.method.name} does not reflect.")
        p, refined, q, _ = self._run(
            agent.reflector.reflect(history, self._response(draft), future)
        )
        return Reflection(self._keep(refined) if refined else None, p, q)

    def act(self) -> str:
        """Takes the method's whole step, as in evaluation, and returns the chosen action."""
        agent, history = self._now()
        self._decision = self._run(agent.act(history))
        return self._keep(self._decision.chosen)

    def observe(self, observation: str, action: str | None = None) -> Step:
        """Adds what the last `act`, or else `action`, led to. Returns the record of that step."""
        (agent, history), decision = self._now(), self._decision
        arguments.text("observation", observation)
        if action is not None and not (decision and decision.chosen.action == action):
            decision = Decision(self._response(action))
        if decision is None:
            raise UserError("Call act() before observe(), or say which action was taken.")
        self._episode = agent, self._prompts.extend(history, decision.chosen.tokens, observation)
        self._decision, self._responses = None, {}
        return agent.record(decision, Outcome(observation, 0.0, False, False))

    def fork(self) -> Self:
        """Returns a copy at the same point of the episode. Closing the original closes both."""
        other = copy.copy(self)
        other._responses, other._resources = dict(self._responses), contextlib.ExitStack()
        other._episode = self._episode and (self._episode[0].fork(), self._episode[1])
        return other

    def close(self) -> None:
        """Closes the run's environment, and any connection to a server."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _now(self) -> tuple[Agent, History]:
        if self._episode is None:
            raise UserError("Call reset() with the first observation before anything else.")
        return self._episode

    def _keep(self, response: Response) -> str:
        self._responses[response.action] = response
        return response.action

    def _response(self, action: str) -> Response:
        command = self._prompts.env.command(arguments.text("action", action))
        return self._responses.get(command) or self._prompts.encode_action(command)

    def _run(self, program: Program[T]) -> T:
        self._calls += 1
        job = scheduler.Job(program, seed_of(self._seed, self._calls))
        ((_, result),) = scheduler.run(self._engine, [job])
        return result


def load_agent(path: Any, stage: Any, overrides: Any) -> InteractiveAgent:
    path, stage, overrides = arguments.source(path, stage, overrides)
    workdir = Workdir(path)
    config, stage = stored.stored_config(workdir, overrides), workdir.chosen_stage(stage)
    resources = contextlib.ExitStack()
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(resources)
        env = resources.enter_context(contextlib.closing(inputs.open_env(config, splits=())))
        inputs.check_unchanged(workdir, inputs.fingerprints(config, env, training=False))
        agent = InteractiveAgent(*loop.reopen(config, env, workdir, stage), resources)
        on_failure.pop_all()
    return agent
