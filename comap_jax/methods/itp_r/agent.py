"""One decision: pick a horizon, imagine that far, and act. Also its labels and rewards."""

import dataclasses
import random
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import scipy.special

from comap_jax.core import (
    POLICY,
    Act,
    Agent,
    Decision,
    Episode,
    ExampleBuilder,
    FitConfig,
    Generate,
    History,
    NonNegativeFloat,
    Outcome,
    PositiveFraction,
    PositiveInt,
    Program,
    Response,
    Section,
    Tokens,
    WorldModel,
)
from comap_jax.core.agent import with_note

_CONTROL = "\nDo not act yet. How many steps ahead do you need to imagine? Answer with one digit."
_FORESIGHT = tuple(f"\nWhat you imagine seeing {k} steps from now:\n" for k in range(10))
PHRASES = (_CONTROL, *_FORESIGHT)
_MAX_VALUE = 16.0  # The head comes back as a sigmoid in float32, which is 1 soon after this.


_Digit = Annotated[int, msgspec.Meta(ge=1, le=9, description="a whole number from 1 to 9")]


class ItpRConfig(Section):
    """The horizon's limit and cost, and the settings of the warm-up and the actor-critic."""

    max_horizon: _Digit = 5  #: Most steps that are imagined
    horizon_cost: NonNegativeFloat = 0.2  #: Cost of each imagined step, in labels and in rewards
    horizon_weight: NonNegativeFloat = 0.5  #: Weight of the horizon's cross-entropy in the warm-up
    warm_up: FitConfig = FitConfig()
    iterations: PositiveInt = 32  #: Times that the actor-critic plays and then learns
    episodes: PositiveInt = 32  #: Episodes played in each
    discount: PositiveFraction = 0.99  #: Discount per step
    step_cost: NonNegativeFloat = 0.01  #: Taken from every reward
    invalid_cost: NonNegativeFloat = 0.1  #: An invalid action earns minus this
    success_bonus: NonNegativeFloat = 0.01  #: Added to the winning step's reward
    entropy_weight: NonNegativeFloat = 0.01  #: Weight of the horizon's entropy
    online: FitConfig = FitConfig(epochs=1, learning_rate=5e-6)


class Plan(NamedTuple):
    """The lookahead of one decision: how many steps were imagined, and where they led."""

    horizon: int
    foresight: Tokens
    """The state imagined `horizon` steps ahead. At 0 it is empty: the prompt ends with it."""


class Move(NamedTuple):
    """One step of a training episode."""

    history: Tokens
    plan: Plan
    reply: Tokens
    """With its stop token, if one was sampled."""
    value: float
    reward: float


class Rollout(NamedTuple):
    """One episode of actor-critic training, with the value that bootstraps its returns."""

    moves: list[Move]
    last_value: float
    """Of the state after the last move: 0, unless a limit has cut the episode short."""
    success: bool


@dataclasses.dataclass(kw_only=True)
class Planner(Agent):
    """The agent. Both of its heads read the last token of one control prompt.

    The horizon head is the digits' rows of the output matrix, and the value is the scalar head.
    """

    world_model: WorldModel
    settings: ItpRConfig

    @property
    def digits(self) -> Tokens:
        horizons = range(self.settings.max_horizon + 1)
        return tuple(self.prompts.chat.encode(str(k))[-1] for k in horizons)

    def control_prompt(self, history: Tokens) -> Tokens:
        chat = self.prompts.chat
        return with_note(chat, history, chat.encode(_CONTROL))

    def action_prompt(self, history: Tokens, plan: Plan) -> Tokens:
        chat = self.prompts.chat
        return with_note(chat, history, chat.encode(_FORESIGHT[plan.horizon]) + plan.foresight)

    def heads(self, history: History) -> Program[tuple[list[float], float]]:
        """Returns the probability of each horizon, and the state's value."""
        prompt, scores = self.control_prompt(history.tokens), []
        for digit in self.digits:
            reply = yield Generate(POLICY, prompt, 1, forced=(digit,))
            scores.append(reply.log_probs[0])
        value = np.clip(scipy.special.logit(reply.head), -_MAX_VALUE, _MAX_VALUE)
        return scipy.special.softmax(scores).tolist(), float(value)

    def look_ahead(self, history: History, horizon: int) -> Program[list[tuple[Response, Tokens]]]:
        """The greedy policy and the world model take turns, until either has nothing to say."""
        greedy, path = dataclasses.replace(self.policy, temperature=0.0), []
        for _ in range(horizon):
            draft = yield from greedy.respond(self.action_prompt(history.tokens, Plan(0, ())))
            state = (yield from self.world_model.predict(history, draft)) if draft.action else ()
            if not state:
                break
            path.append((draft, state))
            history = self.prompts.append(history, draft.tokens, state)
        return path

    def plan(self, history: History, horizon: int) -> Program[tuple[Decision, Plan]]:
        path = yield from self.look_ahead(history, horizon)
        plan = Plan(horizon, path[-1][1] if path else ())
        reply = yield from self.policy.respond(self.action_prompt(history.tokens, plan))
        if not path:
            return Decision(reply, info={"horizon": horizon}), plan
        info = {"horizon": horizon, "foresight": self.prompts.chat.decode(plan.foresight)}
        return Decision(reply, *path[0], info=info), plan

    def act(self, history: History) -> Program[Decision]:
        """Under evaluation the likeliest horizon is taken."""
        probabilities, _ = yield from self.heads(history)
        decision, _ = yield from self.plan(history, int(np.argmax(probabilities)))
        return decision

    def label(self, demonstration: Episode) -> Program[list[Plan]]:
        """For each imitated step, the k with the highest log pi(a* | s, k, o_k) - cost k."""
        settings, steps = self.settings, list(self.prompts.replay(demonstration))
        predicted, labels = [], []
        for history, reply, _ in steps:
            predicted.append((yield from self.world_model.predict(history, reply)))
        for t, (history, reply, step) in enumerate(steps):
            if step.random:
                continue
            target, scores = ExampleBuilder(self.prompts).response_target(reply), {}
            for k in range(settings.max_horizon + 1):
                plan = Plan(k, predicted[min(t + k, len(steps)) - 1] if k else ())
                prompt = self.action_prompt(history.tokens, plan)
                scored = yield Generate(POLICY, prompt, len(target), forced=target)
                scores[plan] = sum(scored.log_probs) - settings.horizon_cost * k
            labels.append(max(scores, key=scores.__getitem__))
        return labels

    def explore(
        self, initial_observation: str, max_steps: int, rng: random.Random
    ) -> Program[Rollout]:
        """Plays a training episode, with horizons sampled."""
        history, seen, moves = self.prompts.start(initial_observation), initial_observation, []
        for _ in range(max_steps):
            probabilities, value = yield from self.heads(history)
            (horizon,) = rng.choices(range(len(probabilities)), probabilities)
            (reply, *_), plan = yield from self.plan(history, horizon)
            outcome = yield Act(reply.action)
            invalid = self.prompts.env.rejects(seen, reply.action, outcome.observation)
            earned = reward(self.settings, outcome, invalid, horizon)
            target = ExampleBuilder(self.prompts).response_target(reply)
            moves.append(Move(history.tokens, plan, target, value, earned))
            if outcome.done and not outcome.truncated:
                return Rollout(moves, 0.0, outcome.success)
            seen = outcome.observation
            history = self.prompts.extend(history, reply.tokens, seen)
            if outcome.done:
                break
        _, value = yield from self.heads(history)
        return Rollout(moves, value, outcome.success)


def reward(settings: ItpRConfig, outcome: Outcome, invalid: bool, horizon: int) -> float:
    earned = -settings.invalid_cost if invalid else outcome.reward
    bonus = settings.success_bonus * outcome.success
    return earned + bonus - settings.horizon_cost * horizon - settings.step_cost
