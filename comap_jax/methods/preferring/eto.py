"""Exploration-based trajectory optimisation (arXiv 2403.02502).

The policy plays the demonstrated tasks, and learns to prefer the demonstrations to its failures.
"""

import random
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode
from comap_jax.data.trees import Example, Lesson
from comap_jax.errors import UserError
from comap_jax.evaluation import metrics
from comap_jax.methods.acting import POLICY
from comap_jax.methods.harness import Harness
from comap_jax.methods.preferring.loss import PreferenceLoss
from comap_jax.methods.refining import Refining
from comap_jax.methods.teaching import Writer
from comap_jax.model.transformer import Variables
from comap_jax.training.checkpoints import State

_HARD = 0.6


class Graded(NamedTuple):
    episode: Episode
    progress: float


class Pair(NamedTuple):
    preferred: Episode
    other: Episode
    weight: float = 1.0


class Eto(Refining):
    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        train = set(harness.env.tasks("train") if harness.demonstrations else ())
        usable = [e for e in harness.imitable if e.task_id in train and e.reward > 0]
        if harness.demonstrations and not usable:
            raise UserError(
                f"{self.config.method.name} plays the tasks of demonstrations. But none with "
                f"a reward above 0 has the `task_id` of a training task, such as {min(train)!r}."
            )
        usable.sort(key=lambda e: (e.task_id, e.reward, -len(e.steps)))
        self.best = {episode.task_id: episode for episode in usable}

    def round(self, number: int, state: State) -> State:
        failures = self.failures("rollouts", state[POLICY], self.tasks)
        pairs, imitation = self.against_demonstrations(failures), self.config.eto.imitation_weight
        return {POLICY: self.prefer("policy", number, state[POLICY], pairs, imitation)}

    @property
    def tasks(self) -> list[str]:
        """Those of this round."""
        count = min(self.config.dpo.tasks, len(self.best))
        return sorted(random.Random(self.harness.seed("tasks")).sample(list(self.best), count))

    def failures(self, phase: str, weights: Variables, tasks: Sequence[str]) -> list[Graded]:
        """Plays the tasks, and returns the episodes that were lost."""
        h = self.harness
        # The phase is in the sample's number, or two agents with equal weights would play alike.
        games = [(task, h.seed(phase, n)) for task in tasks for n in range(self.config.dpo.samples)]
        episodes = self.attempts(phase, weights, games)
        lost = [Graded(e, h.env.progress(e)) for e in episodes if not e.success]
        figures = {f"{phase}_success_rate": metrics.mean(e.success for e in episodes)}
        if lost:
            figures[f"{phase}_failure_progress"] = metrics.mean(each.progress for each in lost)
            figures[f"{phase}_hard_share"] = metrics.mean(each.progress >= _HARD for each in lost)
        h.log({"phase": "experience", **figures})
        return lost

    def against_demonstrations(self, failures: Sequence[Graded]) -> list[Pair]:
        pairs = (Pair(self.best[e.task_id], e) for e, _ in failures)
        return [pair for pair in pairs if pair.preferred.reward > pair.other.reward]

    def prefer(
        self, phase: str, number: int, weights: Variables, pairs: Sequence[Pair], imitation: float
    ) -> Variables:
        """The reference is the weights as the round finds them.

        All of the round's demonstrations are imitated, if any. Those of lost tasks alone would be
        a biased sample: whatever the policy guesses, they show something else.
        """
        h, dpo = self.harness, self.config.dpo
        h.log({"phase": "experience", f"{phase}_pairs": len(pairs)})
        if not pairs:
            print(f"warning: {h.stage} has no pair for the {phase} to learn from.", file=sys.stderr)
            return weights
        loss = PreferenceLoss(dpo.batch_size, imitation)
        beta, share = (dpo.beta, 1) if number == 1 else (dpo.later_beta, dpo.later_rate)
        settings = ConfigDict({**dpo, "learning_rate": share * dpo.learning_rate})
        lessons = [[self.lesson(pair, beta)] for pair in pairs]
        if imitation:
            lessons += [[shown] for task in self.tasks if (shown := self.examples(self.best[task]))]
        return h.fit(phase, weights, lessons, loss, settings, teacher=weights)[0]

    def examples(self, episode: Episode) -> list[Example]:
        """Only the agent's own tokens count, and not a demonstration's random steps."""
        steps = Writer(self.transcript).from_episode(episode, actions=True, states=False)
        return [example for (example,) in steps]

    def lesson(self, pair: Pair, beta: float) -> Lesson:
        preferred, other = self.examples(pair.preferred), self.examples(pair.other)
        weight = pair.weight / sum(len(e.target) for e in preferred + other)

        def signed(e: Example, value: float) -> Example:
            weights = [weight] * len(e.target)
            return e._replace(term="preference", weights=weights, teacher_prompt=(), value=value)

        return [*(signed(e, beta) for e in preferred), *(signed(e, -beta) for e in other)]
