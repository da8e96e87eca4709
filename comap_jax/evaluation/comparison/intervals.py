"""95% intervals of success when both the tasks and the seeds are samples.

Every seed plays the same tasks, so their episodes are not independent trials. A margin has two
parts, which add in squares: Student's t over the tasks, and Student's t over the seeds.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from comap_jax.data.tasks import without_trial
from comap_jax.evaluation.metrics import wilson_interval

Outcomes = Float[np.ndarray, "seeds tasks"]


class Estimate(NamedTuple):
    """A success rate, or a difference of two, with the ends of its 95% interval."""

    mean: float
    low: float
    high: float


def pooled(won: Outcomes, tasks: Sequence[str], mark: str | None) -> Outcomes:
    """Makes one column of each task's trials, weighted by their number. Each seed's mean stays."""
    if not mark:
        return won
    names, columns = np.unique([without_trial(t, mark) for t in tasks], return_inverse=True)
    means = won.mean(1, keepdims=True)
    excess = np.array([np.bincount(columns, weights=seed) for seed in won - means])
    return means + excess * len(names) / len(tasks)


def of_trials(won: Mapping[str, bool], mark: str) -> dict[str, Any]:
    """What an evaluation's record holds if some of its episodes may be trials of one task."""
    _, *ends = rate(np.array([[*won.values()]], dtype=float), [*won], mark)
    return {"success_ci95": ends, "trial_mark": mark}


def rate(won: Outcomes, tasks: Sequence[str] = (), mark: str | None = None) -> Estimate:
    """Wilson's interval, for the number of independent trials that would give the same margin.

    With one episode a task that is the number of tasks. One seed says nothing of other seeds.
    """
    mean, episodes, won = won.mean(), won.size, pooled(won, tasks, mark)
    trials = won.shape[1]
    margin = math.hypot(_over_tasks(won.mean(0)), _over_seeds(won))
    if episodes > trials and 0 < margin < math.inf:
        trials = min(mean * (1 - mean) * (special.ndtri(0.975) / margin) ** 2, episodes)
    return Estimate(float(mean), *map(float, wilson_interval(mean * trials, trials)))


def difference(ours: Outcomes, theirs: Outcomes, same_seeds: bool) -> Estimate:
    """Pairs two rates task by task, and also seed by seed if they have the same seeds."""
    by_task = ours.mean(0) - theirs.mean(0)
    sides: Sequence[Outcomes] = [ours - theirs] if same_seeds else [ours, theirs]
    margin = math.hypot(_over_tasks(by_task), *map(_over_seeds, sides))
    # Agreement on a few tasks does not show that there is no task on which they differ.
    margin = max(margin, wilson_interval(0, len(by_task))[1])
    mean = float(by_task.mean())
    return Estimate(mean, max(mean - margin, -1.0), min(mean + margin, 1.0))


def _over_tasks(by_task: Float[np.ndarray, " tasks"]) -> float:
    return t_margin(by_task) if len(by_task) > 1 else math.inf


def _over_seeds(outcomes: Outcomes) -> float:
    """Leaves out the luck of single episodes, which the margin over tasks already has."""
    seeds, tasks = outcomes.shape
    if min(seeds, tasks) == 1:
        return 0.0
    by_seed = outcomes.mean(1)
    luck = outcomes - outcomes.mean(0) - by_seed[:, None] + outcomes.mean()
    variance = np.square(luck).sum() / ((seeds - 1) * (tasks - 1))
    return math.sqrt(max(t_margin(by_seed) ** 2 - _t(tasks) ** 2 * variance / outcomes.size, 0))


def t_margin(sample: Float[np.ndarray, " count"]) -> float:
    """Half the width of Student's 95% interval of the mean."""
    return _t(len(sample)) * sample.std(ddof=1) / math.sqrt(len(sample))


def _t(count: int) -> Any:
    return special.stdtrit(count - 1, 0.975)
