"""Sorts an episode's actions into those that helped and those that failed, with no model."""

from collections.abc import Sequence

import msgspec

from comap_jax.core import worked_examples as examples
from comap_jax.data.episodes import Episode
from comap_jax.methods.proplay.embedding import Vector

_GRACE = 5  # Steps after the last gain that do not count as failed.


class Summary(msgspec.Struct):
    """An episode as it is remembered: its goal and reward, and which actions helped or failed."""

    goal: str
    vector: Vector
    """Of the goal."""
    reward: float
    """From 0 to 1."""
    actions: list[str]
    productive: list[str]
    failed: list[str]
    fatal: bool
    """Whether the last action lost the game."""


def goal_of(observation: str) -> str:
    return " ".join(examples.goal(observation).split())


def summarise(
    episode: Episode, vector: Vector, gains: Sequence[float], refused: Sequence[bool], ended: bool
) -> Summary:
    """`gains` and `refused` have a value for each step. `ended`: the game itself said `done`."""
    actions = [step.action or "(no command)" for step in episode.steps]
    fatal = ended and not episode.success and gains[-1] <= 0
    survived = len(actions) - fatal
    rises = [number for number, gain in enumerate(gains, start=1) if gain > 0]
    cut = min(rises[-1] + _GRACE, survived) if rises else 0

    productive = []
    for i, action in enumerate(actions[:cut]):
        if refused[i]:  # A score that rises meanwhile is not its doing.
            continue
        if gains[i] > 0:
            productive.append(f"{action} (+{gains[i]:.2f})")
        elif action not in productive:
            productive.append(action)
    failed = list(dict.fromkeys(actions[cut:survived]))
    if fatal:
        failed.append(f"{actions[-1]} (lost the game)")
    goal, reward = goal_of(episode.initial_observation), min(max(episode.reward, 0.0), 1.0)
    return Summary(goal, vector, reward, actions, productive, failed, fatal)
