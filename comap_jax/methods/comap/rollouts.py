"""A round's episodes. The agent plays with no fork, reward or expert, and its gate is the label."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from comap_jax.core import (
    Act,
    Agent,
    History,
    Program,
    Record,
    Response,
    Tokens,
    WorldModel,
    metrics,
)
from comap_jax.methods.comap.agent import Teacher, world_state_gate
from comap_jax.methods.comap.config import Settings

Probes = tuple[tuple[Response, str], ...]
"""Further actions that were tried at one step, with their real outcomes."""


class Transition(NamedTuple):
    """One decision step, with all that both models learn from it."""

    history: History
    current: str
    """The observation before the step."""
    draft: Response
    imagined: Tokens | None
    rationale: str | None
    executed: Response
    outcome: str = ""
    revision: Response | None = None
    """The label: what reflection should give in place of the draft. None keeps the draft."""
    draft_outcome: str | None = None
    """What the draft really led to. It is not known if another action was executed."""
    student_sample: Tokens | None = None
    """A next state for the executed action, along which the teacher teaches the student."""
    agreement: float | None = None
    """The world-state gate's score."""
    imitate: Response | None = None
    probes: Probes = ()


class Rollout(NamedTuple):
    """A training episode."""

    steps: list[Transition]
    success: bool


Extension = Callable[[Transition, Sequence[str], int], Program[Transition]]
"""Adds to a step before it is executed, given the observations so far and the steps left."""


@dataclasses.dataclass(frozen=True)
class Collector:
    """The player of training episodes."""

    agent: Agent
    settings: Settings
    max_steps: int
    patience: int | None
    extensions: Sequence[Extension] = ()

    def collect_rollout(self, initial_observation: str, rng: random.Random) -> Program[Rollout]:
        """Plays as in evaluation. The label is the refined action where the gate accepted it."""
        prompts, seen, steps, wasted = self.agent.prompts, [initial_observation], [], 0
        history = prompts.start(initial_observation)
        for steps_left in range(self.max_steps, 0, -1):
            chosen, draft, imagined, *_, revised, info = yield from self.agent.act(history)
            step = Transition(
                history, seen[-1], draft or chosen, imagined, info.get("rationale"), chosen
            )
            step = step._replace(revision=chosen if revised else None)
            for extend in self.extensions:
                step = yield from extend(step, seen, steps_left)

            outcome = yield Act(chosen.action)
            real = outcome.observation
            step = step._replace(
                outcome=real, draft_outcome=step.draft_outcome if revised else real
            )
            if rng.random() < self.settings.distill_share:
                step = step._replace(student_sample=(yield from self._distilled_along(step)))
            steps.append(step)
            wasted = wasted + 1 if metrics.nothing_new(real, seen) else 0
            if outcome.done or wasted == self.patience:
                break
            history = prompts.extend(history, chosen.tokens, real)
            seen.append(real)
        return Rollout(steps, outcome.success)

    def agreements(self, rollout: Rollout) -> Program[list[float | None]]:
        """Holds each imagined state against the teacher's, where the draft's outcome is known."""
        prompts, found = self.agent.prompts, list[float | None]()
        for step in rollout.steps:
            if step.imagined is None or step.draft_outcome is None:
                found.append(None)
                continue
            teacher, student = (
                Teacher(prompts, step.draft_outcome),
                prompts.chat.decode(step.imagined),
            )
            found.append(
                (yield from teacher.agreement(step.history, step.current, step.draft, student))
            )
        return found

    def rates(self, rollouts: Sequence[Rollout]) -> Record:
        """Returns what `metrics.jsonl` says of these episodes."""
        steps, tau_wm = [step for r in rollouts for step in r.steps], self.settings.tau_wm
        scores = [step.agreement for step in steps if step.agreement is not None]
        found = {
            "success_rate": metrics.mean(rollout.success for rollout in rollouts),
            "revision_rate": metrics.mean(step.executed != step.draft for step in steps),
            "revise_label_rate": metrics.mean(step.revision is not None for step in steps),
            "adoption_ratio": metrics.mean(world_state_gate(score, tau_wm) for score in scores),
            "context_restarts": sum(r.steps[-1].history.restarts for r in rollouts),
        }
        return {name: value for name, value in found.items() if value is not None}

    def _distilled_along(self, step: Transition) -> Program[Tokens]:
        prompts = self.agent.prompts
        if self.settings.method.distill_prefix == "real":
            return prompts.encode_observation(step.outcome)
        return (
            yield from WorldModel(prompts).predict(step.history, step.executed, temperature=1.0)
        )
