"""A comparison's plots: success, paired differences, costs and learning curves."""

import collections
import io
import math
import textwrap
from collections.abc import Iterator, Sequence

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from comap_jax.evaluation.comparison import tables
from comap_jax.evaluation.comparison.grid import Column, Comparison
from comap_jax.evaluation.comparison.intervals import Estimate, t_margin
from comap_jax.evaluation.comparison.rows import Row
from comap_jax.evaluation.comparison.writing import one_line
from comap_jax.evaluation.report import STYLE

_PANELS_ACROSS = 4
_KINDS: dict[str, dict[str, None]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
_MARKERS = "osD^v<>Ph"
_TOKENS = "prompt_tokens", "generated_tokens", "trained_tokens"
_COSTS = {
    "tokens in training": ("training", _TOKENS),
    "environment steps in training": ("training", ("env_steps",)),
    "expert queries in training": ("training", ("expert_queries",)),
    "tokens per evaluated episode": ("acting", _TOKENS[:2]),
}


def plots(comparison: Comparison) -> dict[str, bytes]:
    """Returns each file's contents, by name."""
    files = {}
    with matplotlib.rc_context({**STYLE, "pdf.fonttype": 42, "text.usetex": False}):
        drawings = {"success": _success, "differences": _differences, "costs": _costs}
        for name, draw in (drawings | {"curves": curves}).items():
            if not (figure := draw(comparison)):
                continue
            for kind, undated in _KINDS.items():
                figure.savefig(buffer := io.BytesIO(), format=kind, dpi=130, metadata=undated)
                files[f"{name}.{kind}"] = buffer.getvalue()
                figure.set_layout_engine("none")  # It is laid out now, which is the slow part.
    return files


def _success(comparison: Comparison) -> Figure:
    caption = "Success (%), with 95% intervals: over tasks and seeds, or if dotted, tasks alone"
    if any(cell.trials for column in comparison.columns for cell in column.cells.values()):
        caption += ".\nA ring is the best of several trials"
    figure, panels = _by_column(comparison, caption)
    for axes, column in zip(panels, comparison.columns, strict=True):
        axes.set_xlim(-3, 103)
        for row, cell in column.cells.items():
            _estimate(axes, y := comparison.rows.index(row), cell.success, len(cell.runs))
            if cell.best_of_n is not None:
                _estimate(axes, y, cell.best_of_n, len(cell.runs), ring=True)
    return figure


def _differences(comparison: Comparison) -> Figure:
    caption = "Success minus the reference's (a square), in points, with paired 95% intervals"
    figure, panels = _by_column(comparison, caption)
    for axes, column in zip(panels, comparison.columns, strict=True):
        axes.axvline(0, color="#888888", linewidth=0.8)
        for row, cell in column.cells.items():
            if not cell.reference:
                continue
            y = comparison.rows.index(row)
            seeds = min(len(cell.runs), len(column.cells[cell.reference].runs))
            if cell.difference:
                _estimate(axes, y, cell.difference, seeds)
            else:
                axes.plot(0, y, "s", color="black")
    return figure


def _costs(comparison: Comparison) -> Figure:
    by_env = comparison.by_env()
    titles = [f"{_wrapped(env)}\n{name}" for env in by_env for name in _COSTS]
    caption = "Costs of training one run, inherited stages included, and of acting"
    figure, panels = _panels(comparison, titles, caption)
    places = [(columns, *cost) for columns in by_env.values() for cost in _COSTS.values()]
    for axes, (columns, use, keys) in zip(panels, places, strict=True):
        bars = list(_bars(comparison, columns, use, keys))
        rows, lengths, labels = zip(*bars, strict=True)
        axes.bar_label(axes.barh(rows, lengths, height=0.6), labels, padding=2, fontsize=8)
        axes.set(xlim=(0, 1.35 * max(lengths) or 1), xticks=[])
    return figure


def curves(comparison: Comparison) -> Figure | None:
    """Draws each split that was played after several stages, and a reference's drafts too."""
    panels: dict[str, dict[Row, np.ndarray]] = collections.defaultdict(dict)
    references = set()
    for column in comparison.columns:
        for row, cell in column.cells.items():
            references.add(cell.reference)
            for split, first in cell.runs[0].curves.items():
                seeds = [run.curves.get(split, ()) for run in cell.runs]
                if len(first) > 1 and all(len(curve) == len(first) for curve in seeds):
                    panels[f"{column.env} {split}"][row] = np.array(seeds) * (1, 100, 100)
    if not panels:
        return None
    across, down = min(len(panels), 2), math.ceil(len(panels) / 2)
    figure = Figure((3.5 + 4.5 * across, 0.3 + 3.3 * down), layout="constrained")
    caption = "Means over seeds, with 95% intervals where there are three or more"
    figure.supxlabel(caption, fontsize=8)
    legend: dict[str, Line2D] = {}
    for i, (title, rows) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(down, across, i, title=_wrapped(title))
        axes.set(xlabel="Real steps of training, demonstrations included", ylabel="Success (%)")
        for row, points in rows.items():
            steps, n = points[..., 0].mean(0), comparison.rows.index(row)
            legend[row.label] = _curve(axes, steps, points[..., 1], n, "-")
            if row in references and not np.isnan(points[..., 2]).all():
                legend[f"{row.label}, drafts alone"] = _curve(axes, steps, points[..., 2], n, "--")
        if 0 < 8 * axes.dataLim.xmin < axes.dataLim.xmax:
            axes.set_xscale("log")
            axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(lambda steps, _: tables.amount(steps))
    figure.legend(legend.values(), list(map(_wrapped, legend)), loc="outside right upper")
    return figure


def _curve(
    axes: Axes,
    steps: Float[np.ndarray, " stages"],
    success: Float[np.ndarray, "seeds stages"],
    row: int,
    style: str,
) -> Line2D:
    """The band is Student's interval. With two seeds it would cover the other curves."""
    mean, colour = success.mean(0), f"C{row}"
    if len(success) > 2:
        margin = np.array([t_margin(seeds) for seeds in success.T])
        low, high = np.clip([mean - margin, mean + margin], 0, 100)
        axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(steps, mean, style, marker=_MARKERS[row % len(_MARKERS)], color=colour)[0]


def _bars(
    comparison: Comparison, columns: Sequence[Column], use: str, keys: Sequence[str]
) -> Iterator[tuple[int, float, str]]:
    for y, row in enumerate(comparison.rows):
        if cells := tables.cells_of(row, columns):
            cell, training = cells[0][0], use == "training"
            costs = cell.training if training else tables.acting_costs(cells)
            known = [cost for key in keys if (cost := costs[key]) is not None]
            label = tables.amount(sum(known)) + ("+" if training and not cell.has_all_costs else "")
            yield y, sum(known), label if known else "not recorded"


def _by_column(comparison: Comparison, caption: str) -> tuple[Figure, list[Axes]]:
    return _panels(comparison, list(map(_title, comparison.columns)), caption)


def _panels(
    comparison: Comparison, titles: Sequence[str], caption: str
) -> tuple[Figure, list[Axes]]:
    labels = [one_line(row.label) for row in comparison.rows]
    labels = [label if len(label) <= 100 else f"{label[:50]}...{label[-47:]}" for label in labels]
    across, down = min(len(titles), _PANELS_ACROSS), math.ceil(len(titles) / _PANELS_ACROSS)
    width = max(0.075 * max(map(len, labels)) + 2.3 * across, 7)
    figure = Figure((width, 0.4 + down * (0.9 + 0.2 * len(labels))), layout="constrained")
    figure.supxlabel(caption, fontsize=9)
    panels = [figure.add_subplot(down, across, i + 1) for i in range(len(titles))]
    for i, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set_title(title, fontsize=9)
        axes.set_yticks(range(len(labels)), [] if i % across else labels)
        axes.set(ylim=(len(labels) - 0.4, -0.6), axisbelow=True)
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return figure, panels


def _estimate(axes: Axes, y: float, estimate: Estimate, seeds: int, ring: bool = False) -> None:
    mean, *ends = (100 * value for value in estimate)
    y, color, face = (y + 0.35, "C1", "none") if ring else (y, "C0", "C0")
    axes.plot(ends, [y, y], "-" if seeds > 1 else ":", color=color)
    axes.plot(mean, y, "o", color=color, markerfacecolor=face)


def _title(column: Column) -> str:
    lines = f"{column.env} {column.split}", f"Success: {column.success_means}"
    return "\n".join(map(_wrapped, lines))


def _wrapped(text: str) -> str:
    return textwrap.fill(one_line(text), 32, max_lines=4)
