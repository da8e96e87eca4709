"""The first labels for reflection: along expert episodes, from the returns of two actions."""

import contextlib
import dataclasses
import itertools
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
    Response,
)
from comap_jax.methods.comap.agent import RationaleReflector
from comap_jax.methods.comap.config import ReturnsConfig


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

    def should_revise(
        self, history: History, draft: Response, expert: Response, steps: int
    ) -> Program[bool]:
        """Whether the expert's branch has the better outcome, or a return larger by the margin.

        One deterministic policy continues both branches, so chance makes no label.
        """
        if draft.action == expert.action:
            return False
        asks = self.settings.continuation == "expert" and self.prompts.env.has_expert
        continuation, discount = (
            None if asks else Agent(Policy(self.prompts)),
            self.settings.discount,
        )
        kept = yield from play_on(continuation, history, draft, steps, discount)
        revised = yield from play_on(continuation, history, expert, steps, discount)
        gain = revised.discounted_reward - kept.discounted_reward
        return revised.success > kept.success or gain > self.settings.margin

    def label_expert_episode(
        self,
        agent: Agent,
        task: str,
        initial_observation: str,
        max_steps: int,
        shown: Episode | None,
    ) -> Program[Episode]:
        """Follows the expert, or else a demonstration up to its first random action.

        Each step keeps the agent's draft, its imagined state and any rationale, and the label as
        `revised`.
        """
        assert agent.world_model and agent.reflector
        prompts, steps, writes = self.prompts, [], isinstance(agent.reflector, RationaleReflector)
        history, script = (
            prompts.start(initial_observation),
            shown.steps if shown else itertools.repeat(None),
        )
        for steps_left, step in zip(range(max_steps, 0, -1), script, strict=False):
            if step and step.random:
                break
            action, thought = (step.action, step.thought) if step else ((yield AskExpert()), None)
            expert, draft = (
                prompts.encode_action(action, thought),
                (yield from agent.policy.sample(history)),
            )
            imagined = yield from agent.world_model.predict(history, draft)
            info = (
                (yield from agent.reflector.reflect(history, draft, imagined)).info
                if writes
                else {}
            )
            revise = yield from self.should_revise(history, draft, expert, steps_left)
            outcome = yield Act(action)
            info = {**info, "draft_ids": draft.tokens}
            steps.append(
                agent.record(Decision(expert, draft, imagined, revised=revise, info=info), outcome)
            )
            if outcome.done:
                break
            history = prompts.extend(history, expert.tokens, outcome.observation)
        reward = sum(step.reward or 0.0 for step in steps)
        return Episode(task, outcome.success, reward, initial_observation, tuple(steps))
