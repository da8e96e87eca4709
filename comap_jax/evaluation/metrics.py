"""How good an agent is, how good its imagined states are, and what its revisions were worth."""

import difflib
import math
import statistics
from collections.abc import Iterable, Sequence, Set
from typing import Any

from comap_jax.data.episodes import Episode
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


def why_alike(episodes: Sequence[Episode], env: Environment) -> str:
    """Says why some episodes give nothing to learn from, and what may help."""
    if not (steps := [step for episode in episodes for step in episode.steps]):
        return "no episode could be played."
    if all(episode.success for episode in episodes):
        return "every episode was won. The training tasks are too easy for this policy."
    if any(episode.success for episode in episodes):
        return "each task was always won or always lost. Raise the temperature."
    if 2 * sum(not step.action for step in steps) > len(steps):
        return "most replies held no parsable action. See them with --mode=check."
    if 2 * sum(flag for e in episodes for flag in rejections(e, env)) > len(steps):
        return "the game rejected most actions. Name its commands in the instruction."
    plays = {(e.task_id, tuple(step.action for step in e.steps)) for e in episodes}
    if len(episodes) > len(plays) == len({episode.task_id for episode in episodes}):
        return "all were lost, and each task was always played the same way. Raise the temperature."
    if not any(e.steps and e.steps[-1].done and not e.steps[-1].truncated for e in episodes):
        return "all were cut short before a win. Try more steps, easier tasks or demonstrations."
    return "all were lost. Try easier tasks, a stronger model or demonstrations."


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


def control(episodes: Sequence[Episode], tasks: Sequence[str], costs: Any) -> dict[str, Any]:
    """One way of acting, with enough to pair it with another, task by task."""
    won = {episode.task_id for episode in episodes if episode.success}
    return {
        "success_rate": success_rate(episodes, tasks),
        "tokens": costs.prompt_tokens + costs.generated_tokens,
        "failed": [task for task in tasks if task not in won],
    }


def nothing_new(observation: str, seen: Sequence[str]) -> bool:
    """Whether this was seen before, and nothing has been seen for the first time since.

    So going in circles is nothing new, but coming back with something picked up is.
    """
    if observation not in seen:
        return False
    after_last = len(seen) - seen[::-1].index(observation)
    return set(seen[after_last:]) <= set(seen[:after_last])


def delta_f1(current: Set[str], predicted: Set[str], real: Set[str]) -> float:
    """F1 between the facts that each next state adds to the current one; 1 if neither adds any.

    A prediction in which no fact can be read scores 0.
    """
    if real and not predicted:
        return 0.0
    ours, theirs = predicted - current, real - current
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0


def scores(
    env: Environment, current: str, action: str, imagined: str, real: str
) -> tuple[float, float]:
    """The Delta-F1 of an imagined state, and that of a template which echoes the action."""
    before, after, echo = env.facts(current), env.facts(real), env.echo(current, action)
    return delta_f1(before, env.facts(imagined), after), delta_f1(before, env.facts(echo), after)


def with_floor(pairs: Sequence[tuple[float, float]]) -> dict[str, float | None]:
    """The means of some steps' `scores`."""
    return {"delta_f1": mean(x for x, _ in pairs), "echo_delta_f1": mean(x for _, x in pairs)}


def imagination(episodes: Sequence[Episode], env: Environment) -> dict[str, Any]:
    """Delta-F1, over the steps that executed the very action that was imagined."""
    pairs = [
        scores(env, seen, step.action, step.imagined, step.observation)
        for episode in episodes
        for seen, step in zip(observations(episode), episode.steps, strict=False)
        if step.imagined is not None and step.draft == step.action
    ]
    return {**with_floor(pairs), "delta_f1_steps": len(pairs)}


def changed_tokens(current: Tokens, following: Tokens) -> list[float]:
    """Marks with 1 the tokens of a next state that a diff against the current one shows as new."""
    if len(current) == len(following):  # As on a board, where a token's place is its meaning.
        return [float(a != b) for a, b in zip(current, following, strict=True)]
    marks = [1.0] * len(following)
    matcher = difflib.SequenceMatcher(None, current, following, autojunk=False)
    for _, start, size in matcher.get_matching_blocks():
        marks[start : start + size] = [0.0] * size
    return marks


def revision_rates(
    outcomes: Sequence[tuple[bool, bool]], differing: int, kept_wins: int
) -> dict[str, float | None]:
    """URR and HRR, over the states whose draft wins, and BRP, over those that reflection changes.

    Args:
        outcomes: Whether the draft wins and whether the reflected action does, in a random sample
            of the states where the two differ.
        differing: How many such states there are.
        kept_wins: How many of the other states lead to a win.
    """
    if differing and not outcomes:
        return dict.fromkeys(("urr", "hrr", "brp"))
    weight = differing / max(len(outcomes), 1)
    unnecessary = weight * sum(draft for draft, _ in outcomes)
    harmful = weight * sum(draft and not refined for draft, refined in outcomes)
    wins = kept_wins + unnecessary
    return {
        "urr": unnecessary / wins if wins else None,
        "hrr": harmful / wins if wins else None,
        "brp": mean(refined and not draft for draft, refined in outcomes),
    }
