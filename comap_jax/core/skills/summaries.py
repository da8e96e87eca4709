"""Sorts an episode's actions into those that helped and those that failed, with no model."""

from collections.abc import Sequence

import msgspec

from comap_jax.core import worked_examples as examples
from comap_jax.core.skills import budgets
from comap_jax.core.skills.embedding import Vector
from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Episode
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.tokens import Tokens
from comap_jax.envs.base import Environment
from comap_jax.errors import shortened
from comap_jax.evaluation import metrics

_GRACE = 5  # Steps after the last gain that do not count as failed.
_OBSERVATION_CHARACTERS = 200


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


def of_played(episode: Episode, env: Environment, vector: Vector = b"") -> Summary:
    """Summarises an episode whose steps still hold their rewards."""
    gains, ended = [step.reward or 0.0 for step in episode.steps], bool(episode.steps[-1].done)
    return summarise(episode, vector, gains, metrics.rejections(episode, env), ended)


def spell(chat: Chat, summary: Summary, room: int) -> Tokens:
    """Its lines share `room`."""
    lists = {"Helped": summary.productive, "Failed": summary.failed, "Played": summary.actions}
    texts = [f"\n\nTask: {summary.goal}", f"\nReward: {summary.reward:.2f}"]
    texts += [f"\n{label}: {'; '.join(actions)}" for label, actions in lists.items() if actions]
    return budgets.share(chat, texts, room)


def digest(prompts: PromptBuilder, episode: Episode, room: int) -> Tokens:
    """Spells a summary, with whether the episode was won and what each action led to."""
    summary = of_played(episode, prompts.env)
    summary.goal += " (won)" if episode.success else " (lost)"
    for i, step in enumerate(episode.steps):
        seen = shortened(prompts.shown(step.observation), _OBSERVATION_CHARACTERS)
        summary.actions[i] += f" -> {' '.join(seen.split())}"
    return spell(prompts.chat, summary, room)
