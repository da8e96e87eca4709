"""Lays runs out in rows and columns, and works out the figures of each cell."""

import dataclasses
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from comap_jax.errors import UserError, unknown
from comap_jax.evaluation.comparison import fairness, intervals
from comap_jax.evaluation.comparison.intervals import Estimate, Outcomes
from comap_jax.evaluation.comparison.rows import Row, name_rows
from comap_jax.evaluation.comparison.runs import Found, Played, Run
from comap_jax.evaluation.summary import do_nothing, is_present
from comap_jax.schema import MethodConfig

MAX_ROWS, MAX_COLUMNS = 100, 48
OWN_FIGURES = {
    "sopr": ("SoPR", 100),
    "score": ("Score", 1),
    "macro_score": ("Macro score", 1),
    **{f"pass^{k}": (f"pass^{k}", 100) for k in (2, 3, 4)},
}
"""The benchmarks' own measures in a record's `env`: a title, and the factor to points of 100."""
TRAINING_COSTS = (
    "prompt_tokens",
    "generated_tokens",
    "trained_tokens",
    "env_steps",
    "expert_queries",
)
ACTING_COSTS = "prompt_tokens", "generated_tokens", "env_steps", "expert_queries"


@dataclasses.dataclass(frozen=True)
class Cell:
    """One row on one split. Figures are means over its seeds, and None unless all have them."""

    runs: list[Run]
    success: Estimate
    reward: float | None
    reference: Row | None
    difference: Estimate | None
    trials: int | None
    best_of_n: Estimate | None
    """Success in any of the `trials`. All other figures are the first trial's."""
    own: dict[str, float | None]
    training: dict[str, float | None]
    """For one run."""
    acting: dict[str, float | None]
    """For one episode."""

    @property
    def has_all_costs(self) -> bool:
        return all(run.has_all_costs for run in self.runs)


@dataclasses.dataclass(frozen=True)
class Column:
    """One split of one environment, with a cell for each row that was evaluated on it."""

    env: str
    split: str
    tasks: int
    max_steps: int
    success_means: str
    cells: dict[Row, Cell]

    @property
    def do_nothing(self) -> float | None:
        """All of its runs played the same tasks, so any of them tells this floor."""
        return do_nothing(next(iter(self.cells.values())).runs[0].evaluations[self.split].record)


class Comparison(NamedTuple):
    """A grid of results, with methods as rows and splits as columns, and the notes on it."""

    rows: list[Row]
    columns: list[Column]
    notes: list[str]

    def by_env(self) -> dict[str, list[Column]]:
        envs = dict.fromkeys(column.env for column in self.columns)
        return {env: [column for column in self.columns if column.env == env] for env in envs}


def compare(found: Found, reference: str | None = None) -> Comparison:
    """`reference` is a row's label, or a method, whose row with the same model is then meant."""
    unfinished = [f"Unfinished, and left out: {run}." for run in found.unfinished]
    if not found.runs:
        raise UserError("\n".join(["There is no finished run to compare.", *unfinished]))
    naming = name_rows(found.runs)
    rows = list(dict.fromkeys(naming.rows.values()))
    places: dict[tuple[str, str], dict[Row, list[Run]]] = {
        (run.env, split): {} for run in found.runs for split in run.evaluations
    }
    if len(rows) > MAX_ROWS or len(places) > MAX_COLUMNS:
        raise UserError(
            f"That makes {len(rows)} rows and {len(places)} columns, and the most are "
            f"{MAX_ROWS} and {MAX_COLUMNS}. Give fewer folders."
        )
    for (run, split), row in naming.rows.items():
        places[run.env, split].setdefault(row, []).append(run)

    references, notes = _references(rows, reference), list(naming.notes)
    columns = [_column(split, by_row, references, notes) for (_, split), by_row in places.items()]
    notes += fairness.token_remarks(found.runs)
    return Comparison(rows, columns, list(dict.fromkeys(notes + unfinished)))


def _references(rows: Sequence[Row], name: str | None) -> dict[Row, Row]:
    methods = [row.method for row in rows]
    name = name or (usual if (usual := MethodConfig().name) in methods else methods[0])
    if labelled := [row for row in rows if row.label == name]:
        return dict.fromkeys(rows, labelled[0])
    if name not in methods:
        raise unknown("reference", name, dict.fromkeys([*methods, *(row.label for row in rows)]))
    by_model = {row.model: row for row in reversed(rows) if row.method == name}
    return {row: by_model[row.model] for row in rows if row.model in by_model}


def _column(
    split: str, by_row: Mapping[Row, list[Run]], references: Mapping[Row, Row], notes: list[str]
) -> Column:
    by_row = {row: fairness.distinct_seeds(runs) for row, runs in by_row.items()}
    runs = [run for seeds in by_row.values() for run in seeds]
    tasks = fairness.common_tasks(runs, split)
    mark = runs[0].evaluations[split].record.get("trial_mark")
    notes += fairness.remarks(runs, split)

    def outcomes(row: Row, field: str = "success") -> Outcomes:
        played = [run.evaluations[split].by_task for run in by_row[row]]
        values = [[getattr(each.get(t, Played()), field) for t in tasks] for each in played]
        return np.array(values, dtype=float)

    def difference(row: Row, other: Row) -> Estimate:
        ours, theirs = ([run.seed for run in by_row[each]] for each in (row, other))
        first, second = (intervals.pooled(outcomes(each), tasks, mark) for each in (row, other))
        return intervals.difference(first, second, ours == theirs)

    cells, one_judge = {}, len(fairness.judges(runs, split)) < 2
    for row, seeds in by_row.items():
        records = [run.evaluations[split].record for run in seeds]
        other = references[row] if references.get(row) in by_row else None
        own = _means([r.get("env", {}) for r in records], OWN_FIGURES)
        trials = records[0].get("trials")
        cells[row] = Cell(
            runs=seeds,
            success=intervals.rate(outcomes(row), tasks, mark),
            reward=_mean(outcomes(row, "reward").ravel().tolist()),
            reference=other,
            difference=difference(row, other) if other and other != row else None,
            trials=trials,
            best_of_n=intervals.rate(outcomes(row, "in_any_trial"), tasks, mark)
            if trials
            else None,
            own=own if one_judge else own | {"sopr": None},
            training=_means([run.training_costs for run in seeds], TRAINING_COSTS),
            acting=_means([_acting_costs(run, split) for run in seeds], ACTING_COSTS),
        )
    return Column(runs[0].env, split, len(tasks), runs[0].max_steps, runs[0].success_means, cells)


def _acting_costs(run: Run, split: str) -> dict[str, float]:
    """Of one episode. A server that does not count tokens leaves zeros, which are no costs."""
    record = run.evaluations[split].record
    return {
        key: count / record["episodes"]
        for key, count in record.get("acting_costs", {}).items()
        if count or not (run.served and key.endswith("_tokens"))
    }


def _means(records: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> dict[str, float | None]:
    return {key: _mean([record.get(key) for record in records]) for key in keys}


def _mean(values: Sequence[Any]) -> float | None:
    return statistics.fmean(values) if all(map(is_present, values)) else None
