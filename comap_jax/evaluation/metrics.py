"""How good an agent is, how good its imagined states are, and what its revisions were worth."""

import collections
import difflib
import functools
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from comap_jax.data.episodes import Episode
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.tasks import tasks_hash
from comap_jax.data.tokens import Tokens
from comap_jax.envs.base import Environment


def mean(values: Iterable[float]) -> float | None:
    """None for no values: a rate of nothing is not 0."""
    values = list(values)
    return statistics.fmean(values) if values else None


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate."""
    z = statistics.NormalDist().inv_cdf(0.975)
    centre = successes + z**2 / 2
    spread = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4)
    low, high = ((centre + sign * spread) / (trials + z**2) for sign in (-1, 1))
    return low if successes else 0.0, high if successes < trials else 1.0


def observations(episode: Episode) -> list[str]:
    return [episode.initial_observation, *(step.observation for step in episode.steps)]


def rejections(episode: Episode, env: Environment) -> list[bool]:
    """Whether each action was invalid."""
    pairs = zip(observations(episode), episode.steps, strict=False)
    return [env.rejects(before, step.action, step.observation) for before, step in pairs]


def success_rate(episodes: Iterable[Episode], tasks: Sequence[str]) -> float:
    """The share of all tasks that were won. One that has no episode was not."""
    return sum(episode.success for episode in episodes) / len(tasks)


def one_per_task(episodes: Sequence[Episode], tasks: Sequence[str]) -> list[Episode]:
    """Adds a lost episode, with no steps, for each task that could not be played."""
    played = {episode.task_id for episode in episodes}
    return [*episodes, *(Episode(t, False, 0.0, "", ()) for t in tasks if t not in played)]


def task_metrics(episodes: Sequence[Episode], env: Environment) -> dict[str, Any]:
    """What every method reports for a split."""
    successes = sum(episode.success for episode in episodes)
    steps = [step for episode in episodes for step in episode.steps]
    return {
        "episodes": len(episodes),
        "tasks_hash": tasks_hash([episode.task_id for episode in episodes]),
        "success_rate": successes / len(episodes),
        "success_ci95": list(wilson_interval(successes, len(episodes))),
        "mean_reward": mean(episode.reward for episode in episodes),
        "mean_steps": len(steps) / len(episodes),
        "invalid_action_rate": mean(flag for e in episodes for flag in rejections(e, env)),
    }


@functools.lru_cache(maxsize=2**12)
def _words(text: str) -> collections.Counter[str]:
    return collections.Counter(re.findall(r"\w+", text.lower()))


def delta_f1(current: str, imagined: str, real: str) -> float:
    """F1 between the words that each next state adds to the current one; 1 if neither adds any."""
    predicted, actual = (_words(text) - _words(current) for text in (imagined, real))
    size = predicted.total() + actual.total()
    return 2 * (predicted & actual).total() / size if size else 1.0


def imagined_f1(prompts: PromptBuilder, current: str, imagined: str, real: str) -> float:
    """Delta-F1 of an imagined state against the whole real one, as prompts show observations."""
    return delta_f1(prompts.shown(current), imagined, prompts.shown(real))


def imagination(episodes: Sequence[Episode], prompts: PromptBuilder) -> dict[str, Any]:
    """Delta-F1, over the steps that executed the very action that was imagined."""
    scores, copies = [], []
    for episode in episodes:
        for seen, step in zip(observations(episode), episode.steps, strict=False):
            if step.imagined is not None and step.draft == step.action:
                scores.append(imagined_f1(prompts, seen, step.imagined, step.observation))
                copies.append(imagined_f1(prompts, seen, prompts.shown(seen), step.observation))
    return {"delta_f1": mean(scores), "copy_delta_f1": mean(copies), "delta_f1_steps": len(scores)}


def changed_tokens(current: Tokens, following: Tokens) -> list[float]:
    """Marks with 1 the tokens of a next state that a diff against the current one shows as new."""
    marks = [1.0] * len(following)
    matcher = difflib.SequenceMatcher(None, current, following, autojunk=False)
    for _, start, size in matcher.get_matching_blocks():
        marks[start : start + size] = [0.0] * size
    return marks


def revision_rates(returns: Sequence[tuple[float, float]]) -> dict[str, float | None]:
    """From the (draft, refined) returns of revised steps: unnecessary, harmful and beneficial."""
    return {
        "urr": mean(refined <= draft for draft, refined in returns),
        "hrr": mean(refined < draft for draft, refined in returns),
        "brp": mean(refined > draft for draft, refined in returns),
    }
