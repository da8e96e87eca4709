"""A comparison as tables of plain text."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from comap_jax.evaluation.comparison.grid import (
    ACTING_COSTS,
    OWN_FIGURES,
    TRAINING_COSTS,
    Cell,
    Column,
    Comparison,
)
from comap_jax.evaluation.comparison.intervals import Estimate
from comap_jax.evaluation.comparison.rows import Row
from comap_jax.evaluation.summary import ABSENT

INTERVALS = (
    "Intervals are 95%, over both tasks and seeds. With one seed they are over tasks alone, and "
    "say nothing of other seeds. A difference is in points, and is paired on the same tasks. "
    "No interval is corrected for the number of comparisons."
)
_DO_NOTHING = "do nothing"
_COSTS = {
    "prompt_tokens": ("Prompt", "tokens"),
    "generated_tokens": ("Generated", "tokens"),
    "trained_tokens": ("Trained", "tokens"),
    "env_steps": ("Environment", "steps"),
    "expert_queries": ("Expert", "queries"),
}
Heading = tuple[str, str]
"""Two lines."""
Entries = dict[str, dict[Heading, str]]


class Table(NamedTuple):
    """A titled grid of formatted cells, keyed by each row's label."""

    title: str
    headings: list[Heading]
    rows: dict[str, list[str]]


def tables(comparison: Comparison) -> Iterator[Table]:
    if len(comparison.columns) > 1:
        yield _overview(comparison)
    yield from map(_details, comparison.columns)
    for env, columns in comparison.by_env().items():
        cells = {row: cells for row in comparison.rows if (cells := cells_of(row, columns))}
        yield _training(env, {row: each[0][0] for row, each in cells.items()})
        yield _acting(env, {row: acting_costs(each) for row, each in cells.items()})


def cells_of(row: Row, columns: Iterable[Column]) -> list[tuple[Cell, int]]:
    """A row's cells, each with its number of episodes. The one with the most seeds is first."""
    cells = [(c.cells[row], c.tasks * len(c.cells[row].runs)) for c in columns if row in c.cells]
    return sorted(cells, key=lambda each: -len(each[0].runs))


def acting_costs(cells: list[tuple[Cell, int]]) -> dict[str, float | None]:
    """The mean episode of several splits."""
    episodes, costs = sum(count for _, count in cells), dict.fromkeys(ACTING_COSTS)
    for key in ACTING_COSTS:
        spent = [cost * count for cell, count in cells if (cost := cell.acting[key]) is not None]
        costs[key] = sum(spent) / episodes if len(spent) == len(cells) else None
    return costs


def amount(count: float | None) -> str:
    """Three digits, such as 34.5k."""
    if count is None:
        return ABSENT
    rounded = float(f"{count:.3g}")
    for size, suffix in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def _overview(comparison: Comparison) -> Table:
    """The paper's table."""
    entries: Entries = {}
    headings: list[Heading] = []
    for column in comparison.columns:
        headings += (column.env, column.split), (column.env, f"{column.split} SoPR")
    for row in comparison.rows:
        for column in (column for column in comparison.columns if row in column.cells):
            cell, heading = column.cells[row], (column.env, column.split)
            entries.setdefault(row.label, {})[heading] = _number(cell.success.mean, 100)
            entries[row.label][column.env, f"{column.split} SoPR"] = _number(cell.own["sopr"], 100)
            if cell.best_of_n is not None:
                best = entries.setdefault(_best_of_n(row, cell), {})
                best[heading] = _number(cell.best_of_n.mean, 100)
        if cells := [cell for cell, _ in cells_of(row, comparison.columns)]:
            entries[row.label] |= _spent(cells)
    for column in (column for column in comparison.columns if column.do_nothing is not None):
        floors = entries.setdefault(_DO_NOTHING, {})
        floors[column.env, column.split] = _number(column.do_nothing, 100)
    headings += _spent([])
    meanings = dict.fromkeys(f"{c.env}: {c.success_means}" for c in comparison.columns)
    title = f"Success in percent, as the mean over seeds. It means, on {'; on '.join(meanings)}"
    return _table(title, entries, headings)


def _details(column: Column) -> Table:
    entries: Entries = {}
    for row, cell in column.cells.items():
        entries[row.label] = {
            **_success(cell, cell.success),
            ("Mean", "reward"): ABSENT if cell.reward is None else f"{cell.reward:.3f}",
            **{
                ("", title): _number(cell.own[key], factor)
                for key, (title, factor) in OWN_FIGURES.items()
            },
            **_difference(cell.difference, "reference" if cell.reference == row else ABSENT),
            **_spent([cell]),
        }
        if cell.best_of_n is not None:
            entries[_best_of_n(row, cell)] = _success(cell, cell.best_of_n)
    if column.do_nothing is not None:
        entries[_DO_NOTHING] = {("Success", "(%)"): _number(column.do_nothing, 100)}
    limit = f" of at most {column.max_steps} steps" if column.max_steps else ""
    title = (
        f"{column.env} {column.split}: {column.tasks:,} tasks{limit}. "
        f"Success: {column.success_means}"
    )
    return _table(title, entries)


def _spent(cells: Sequence[Cell]) -> dict[Heading, str]:
    """The most real steps that a row's training took, forks included, and what else it read."""
    known = [run.privileges for cell in cells for run in cell.runs if run.privileges is not None]
    steps = max(filter(None, (cell.training["env_steps"] for cell in cells)), default=0)
    privileges = ", ".join(dict.fromkeys(itertools.chain(*known))) or "none"
    return {("Real", "steps"): amount(steps), ("", "Privileges"): privileges if known else ABSENT}


def _success(cell: Cell, rate: Estimate) -> dict[Heading, str]:
    return {
        ("", "Seeds"): str(len(cell.runs)),
        ("Success", "(%)"): _number(rate.mean, 100),
        ("95%", "interval"): _interval(rate),
    }


def _difference(estimate: Estimate | None, otherwise: str = ABSENT) -> dict[Heading, str]:
    points = _number(estimate.mean, 100, "+") if estimate else otherwise
    return {
        ("Success minus", "reference's"): points,
        ("Its 95%", "interval"): _interval(estimate, "+") if estimate else ABSENT,
    }


def _training(env: str, cells: Mapping[Row, Cell]) -> Table:
    entries = {
        row.label: {
            _COSTS[key]: amount(cell.training[key]) + ("" if cell.has_all_costs else " or more")
            for key in TRAINING_COSTS
        }
        for row, cell in cells.items()
    }
    return _table(f"{env}: the cost of training one run, inherited stages included", entries)


def _acting(env: str, costs: Mapping[Row, Mapping[str, float | None]]) -> Table:
    entries = {
        row.label: {_COSTS[key]: amount(spent[key]) for key in ACTING_COSTS}
        for row, spent in costs.items()
    }
    return _table(f"{env}: the cost of acting in one evaluated episode", entries, always=True)


def _table(
    title: str, entries: Entries, headings: Iterable[Heading] = (), always: bool = False
) -> Table:
    """Leaves out the columns that no row fills, unless `always`."""
    shown = [
        heading
        for heading in headings or next(iter(entries.values()))
        if always or any(cells.get(heading, ABSENT) != ABSENT for cells in entries.values())
    ]
    rows = {label: [cells.get(h, ABSENT) for h in shown] for label, cells in entries.items()}
    return Table(title, shown, rows)


def _best_of_n(row: Row, cell: Cell) -> str:
    return f"{row.label}, best of {cell.trials} trials"


def _number(value: float | None, factor: float, sign: str = "") -> str:
    return ABSENT if value is None else f"{value * factor:{sign}z.1f}"


def _interval(estimate: Estimate, sign: str = "") -> str:
    return f"{_number(estimate.low, 100, sign)} to {_number(estimate.high, 100, sign)}"
