"""Group-in-group policy optimisation (arXiv 2505.10978)."""

import difflib
import itertools
from collections.abc import Sequence

from comap_jax.core import NonNegativeFloat, PositiveFraction, Sections, metrics
from comap_jax.methods.grpo import Grpo, RlConfig, Rollout, standardised


class GigpoConfig(RlConfig):
    """GRPO's settings, and those of the advantage among steps taken from the same state."""

    discount: PositiveFraction = 0.95  #: Discount per step
    episode_weight: NonNegativeFloat = 1.0  #: Weight of the episode's advantage beside the step's
    same_state: PositiveFraction = 1.0  #: Similarity from which two observations are one state


class Gigpo(Grpo):
    """GRPO that also compares the steps which a group's rollouts took from one state."""

    sections: Sections = {"rl": GigpoConfig}

    def advantages(self, group: Sequence[Rollout]) -> list[list[float]]:
        """A = A_state + episode_weight A_episode. A state is the observation before a step."""
        settings = self.config.rl
        states = [metrics.observations(rollout.episode)[:-1] for rollout in group]
        steps = by_state(states, list(map(self.returns, group)), settings.same_state)
        return [
            [s + settings.episode_weight * e for s, e in zip(*both, strict=True)]
            for both in zip(steps, super().advantages(group), strict=True)
        ]

    def returns(self, rollout: Rollout) -> list[float]:
        return discounted([s.reward or 0.0 for s in rollout.episode.steps], self.config.rl.discount)


def similarity(a: str, b: str) -> float:
    """Twice the characters in matching blocks, over the characters of both."""
    return difflib.SequenceMatcher(None, a, b, autojunk=False).ratio()


def discounted(rewards: Sequence[float], discount: float) -> list[float]:
    """For each step, the sum of the rewards from it on."""
    return list(itertools.accumulate(reversed(rewards), lambda g, r: r + discount * g))[::-1]


def by_state(
    states: Sequence[Sequence[str]], returns: Sequence[Sequence[float]], threshold: float
) -> list[list[float]]:
    """Standardises each step's return among all the steps that were taken from the same state.

    Arguments and result are by rollout, then by step. A state joins the first group whose first
    state is at least `threshold` similar to it.
    """
    groups: dict[str, list[tuple[int, int]]] = {}
    first_like: dict[str, str] = {}
    for i, rollout in enumerate(states):
        for t, state in enumerate(rollout):
            if state not in first_like:
                alike = (first for first in groups if similarity(first, state) >= threshold)
                first_like[state] = next(alike, state) if threshold < 1 else state
            groups.setdefault(first_like[state], []).append((i, t))

    advantages = [[0.0] * len(rollout) for rollout in states]
    for steps in groups.values():
        values = standardised([returns[i][t] for i, t in steps])
        for (i, t), value in zip(steps, values, strict=True):
            advantages[i][t] = value
    return advantages
