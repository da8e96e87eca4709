"""A run's curves, as SVG."""

import dataclasses
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from comap_jax.evaluation.summary import grouped, is_present
from comap_jax.types import Record

Series = Float[np.ndarray, " points"]

NOT_LOSSES = (
    "format_version",
    "stage",
    "phase",
    "step",
    "decision_steps",
    "tokens",
    "learning_rate",
    "gradient_norm",
    "updates",
    "played_steps",
)
HELD_OUT = {"policy_nll": "policy", "world_model_nll": "world model", "teacher_nll": "teacher"}
POINTS_PER_STAGE = 120
STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.figsize": (5.6, 2.8),
    "font.size": 9,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "comap",  # The same run gives the same page.
    "text.parse_math": False,
}


@dataclasses.dataclass(frozen=True)
class Chart:
    """One titled plot of a run's curves, as SVG markup."""

    title: str
    svg: str


def draw(results: Record, metrics: list[Record]) -> Iterator[Chart]:
    evaluations = [record for record in results["evaluations"] if not record.get("repeat")]
    for split, records in grouped(evaluations, "split").items():
        yield _chart(f"Success on {split}", _success(records))
        if len({record.get("real_steps") for record in records} - {None}) > 2:
            yield _chart(f"Success on {split}, by real steps", _success(records, "real_steps"))
    for record in (record for record in evaluations if "stream" in record):
        yield _chart(f"Means so far, along {record['split']}", _stream(record["stream"]))
    if _has(evaluations, "delta_f1"):
        trained = (row for row in results["held_out"] if row["stage"] != "start")
        fixed = [row | {"split": "held out"} for row in trained]
        records = [*fixed, *evaluations] if _has(fixed, "delta_f1") else evaluations
        yield _chart("Delta-F1 of the world model", _by_split(records, "delta_f1"))
    if _has(evaluations, "adoption_ratio"):
        yield _chart("Adoption of imagined states", _by_split(evaluations, "adoption_ratio"))
    if any(_has(results["held_out"], key) for key in HELD_OUT):
        yield _chart("NLL on held-out episodes", _held_out(results["held_out"]))
    for phase, rows in grouped((row for row in metrics if "step" in row), "phase").items():
        yield _chart(f"Training losses: {phase}", _losses(rows))


def _chart(title: str, axes: Axes) -> Chart:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0, handlelength=1.5)
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.canvas.print_figure(buffer, format="svg", metadata=no_metadata, bbox_inches="tight")
    document = buffer.getvalue()
    return Chart(title, document[document.index("<svg") :])


def _success(records: list[Record], against: str | None = None) -> Axes:
    if against:
        axes, x = Figure().add_subplot(xlabel=against.replace("_", " ")), _series(records, against)
    else:
        axes, x = _by_stage(records)
    axes.plot(x, _series(records, "success_rate"), "o-", label="success")
    if _has(records, "success_ci95"):
        low, high = np.array([r.get("success_ci95") or (np.nan, np.nan) for r in records]).T
        axes.vlines(x, low, high, linewidth=7, alpha=0.25, label="95% interval")
    if _has(records, "draft_only_success_rate"):
        axes.plot(x, _series(records, "draft_only_success_rate"), "s--", label="draft only")
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _stream(rows: list[Record]) -> Axes:
    axes, played = Figure().add_subplot(), np.arange(1, len(rows) + 1)
    for key in "success", "reward":
        axes.plot(played, _series(rows, key).cumsum() / played, ".-", markevery=[-1], label=key)
    axes.set_xlabel("tasks played")
    axes.locator_params(axis="x", integer=True)
    return axes


def _by_split(records: list[Record], key: str) -> Axes:
    axes, x = _by_stage(records)
    splits = np.array([record["split"] for record in records])
    for split, of_split in grouped(records, "split").items():
        axes.plot(x[splits == split], _series(of_split, key), "o-", label=split)
    axes.set_ylim(-0.03, 1.03)
    return axes


def _held_out(records: list[Record]) -> Axes:
    axes, x = _by_stage(records)
    for key, label in HELD_OUT.items():
        if _has(records, key):
            axes.plot(x, _series(records, key), "o-", label=label)
    _fit_scale(axes)
    return axes


def _losses(rows: list[Record]) -> Axes:
    """One phase's loss terms. Every stage is equally wide, so a short round stays legible."""
    axes = Figure().add_subplot()
    stages = grouped(rows, "stage")
    updates = {stage: max(1, *(row["step"] for row in stages[stage])) for stage in stages}
    for term in dict.fromkeys(key for row in rows for key in row if key not in NOT_LOSSES):
        x: list[float] = []
        y: list[float] = []
        ends = []
        for start, stage in enumerate(stages):
            if logged := [row for row in stages[stage] if row.get(term) is not None]:
                x += [*start + _thin(_series(logged, "step")) / updates[stage], np.nan]
                y += [*_thin(_series(logged, term)), np.nan]  # NaN breaks the line.
                ends.append(len(x) - 2)
        color = "black" if term == "loss" else None
        axes.plot(x, y, ".-", color=color, linewidth=1, markevery=ends, label=term)
    for edge in range(1, len(stages)):
        axes.axvline(edge, color="#bbbbbb", linewidth=0.6)
    names = [f"{stage}\n{count:,} updates" for stage, count in updates.items()]
    _name_stages(axes, np.arange(len(stages)) + 0.5, names)
    _fit_scale(axes)
    return axes


def _has(records: list[Record], key: str) -> bool:
    return any(is_present(record.get(key)) for record in records)


def _series(records: list[Record], key: str) -> Series:
    """An absent value becomes NaN, which is not drawn."""
    return np.array([record.get(key) for record in records], dtype=float)


def _thin(values: Series) -> Series:
    """Averages neighbours, so that a long run's page stays small."""
    if len(values) <= POINTS_PER_STAGE:
        return values
    return np.array([part.mean() for part in np.array_split(values, POINTS_PER_STAGE)])


def _by_stage(records: list[Record]) -> tuple[Axes, Series]:
    """Returns axes with one tick for each stage, and each record's place on them."""
    stages = list(grouped(records, "stage"))
    axes = Figure().add_subplot()
    _name_stages(axes, np.arange(len(stages), dtype=float), stages)
    axes.set_xlim(-0.4, len(stages) - 0.6)
    return axes, np.array([stages.index(record["stage"]) for record in records], dtype=float)


def _name_stages(axes: Axes, places: Series, stages: list[str]) -> None:
    axes.set_xticks(places, stages, rotation=30, ha="right", rotation_mode="anchor")


def _fit_scale(axes: Axes) -> None:
    """Values that span well over a decade get a logarithmic axis."""
    if axes.dataLim.ymax > 30 * axes.dataLim.minposy:
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(NullLocator())
