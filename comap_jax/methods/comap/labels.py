"""The first labels for reflection: along expert episodes, from the returns of two actions."""

import contextlib
import dataclasses
import itertools
import random
from typing import NamedTuple

from comap_jax.core import (
    Act,
    Agent,
    AskExpert,
    Decision,
    Episode,
    Fork,
    History,
    Policy,
    Program,
    PromptBuilder,
    Record,
    Response,
)
from comap_jax.methods.comap.agent import RationaleReflector
from comap_jax.methods.comap.config import ReflectionInitConfig, ReturnsConfig


class Return(NamedTuple):
    """How one branch of a game ended."""

    success: bool
    discounted_reward: float


def play_on(
    agent: Agent | None, history: History, first: Response, steps: int, discount: float = 1.0
) -> Program[Return]:
    """Takes `first` in a fork, and lets `agent`, or else the expert, play to the end."""
    response, total = first, 0.0
    with contextlib.closing((yield Fork())) as game:
        for delay in range(steps):
            outcome = yield Act(response.action, game)
            total += discount**delay * outcome.reward
            if outcome.done or delay == steps - 1:
                break
            if agent:
                history = agent.prompts.extend(history, response.tokens, outcome.observation)
                response = (yield from agent.act(history)).chosen
            else:
                response = Response((), (yield AskExpert(game)))
    return Return(outcome.success, total)


@dataclasses.dataclass(frozen=True)
class ReturnLabeller:
    """The rule that says whether the expert's action should replace a draft."""

    prompts: PromptBuilder
    settings: ReturnsConfig
    has_expert: bool = True

    def should_revise(
        self, history: History, draft: Response, expert: Response, steps: int
    ) -> Program[bool]:
        """Whether the expert's branch has the better outcome, or a return larger by the margin.

        One deterministic policy continues both branches, so chance makes no label.
        """
        if draft.action == expert.action:
            return False
        asks = self.settings.continuation == "expert" and self.has_expert
        continuation, discount = (
            None if asks else Agent(Policy(self.prompts)),
            self.settings.discount,
        )
        kept = yield from play_on(continuation, history, draft, steps, discount)
        revised = yield from play_on(continuation, history, expert, steps, discount)
        gain = revised.discounted_reward - kept.discounted_reward
        return revised.success > kept.success or gain > self.settings.margin


@dataclasses.dataclass(frozen=True)
class FirstLabeller:
    """The player of the episodes along which the first labels are made."""

    agent: Agent
    rule: ReturnLabeller
    settings: ReflectionInitConfig
    max_steps: int

    def label_episode(
        self, task: str, initial_observation: str, shown: Episode | None, rng: random.Random
    ) -> Program[Episode]:
        """Follows the expert, or else a demonstration up to its first random action.

        A labelled step keeps the agent's draft, its imagined state and any rationale, and the label
        as `revised`. Where the draft is executed instead, it keeps the expert's action too.
        """
        agent, prompts, steps = self.agent, self.agent.prompts, []
        history = prompts.start(initial_observation)
        script = shown.steps if shown else itertools.repeat(None)
        for steps_left, step in zip(range(self.max_steps, 0, -1), script, strict=False):
            if step and step.random:
                break
            action, thought = (step.action, step.thought) if step else ((yield AskExpert()), None)
            expert = prompts.encode_action(action, thought)
            draft = yield from agent.policy.sample(history)
            revise = yield from self.rule.should_revise(history, draft, expert, steps_left)
            decision = Decision(expert)
            if revise or rng.random() < self.settings.keep_share:
                decision = yield from self._labelled(history, draft, expert, revise)
            if draft.action not in ("", expert.action) and rng.random() < self.settings.roll_in:
                info = {**decision.info, "expert_ids": expert.tokens}
                decision = decision._replace(chosen=draft, info=info)
            outcome = yield Act(decision.chosen.action)
            steps.append(agent.record(decision, outcome))
            if outcome.done:
                break
            history = prompts.extend(history, decision.chosen.tokens, outcome.observation)
        reward = sum(step.reward or 0.0 for step in steps)
        return Episode(task, outcome.success, reward, initial_observation, tuple(steps))

    def _labelled(
        self, history: History, draft: Response, expert: Response, revise: bool
    ) -> Program[Decision]:
        world_model, reflector = self.agent.world_model, self.agent.reflector
        assert world_model and reflector
        imagined, info = (yield from world_model.predict(history, draft)), Record()
        if isinstance(reflector, RationaleReflector):
            info |= (yield from reflector.reflect(history, draft, imagined)).info
        info["draft_ids"] = draft.tokens
        return Decision(expert, draft, imagined, revised=revise, info=info)
