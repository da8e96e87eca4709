"""The README's plot: success on Sokoban's `tuning` levels against real steps."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.study.records import Row
from comap_jax.evaluation.charts import STYLE

_LINES = (
    ("comap_search", "success_rate", "comap_search"),
    ("comap_search", "draft_only_success_rate", "its drafts alone"),
    ("no_world_model", "success_rate", "no world model"),
    ("no_world_model_long", "success_rate", "no world model, longer rounds"),
    ("self_imitation", "success_rate", "self-imitation"),
    ("self_imitation_long", "success_rate", "self-imitation, longer rounds"),
    ("gigpo", "success_rate", "GiGPO"),
)


def draw(rows: Mapping[str, Row], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 3.4), layout="constrained")
        axes = figure.subplots()
        for name, key, label in _LINES:
            if row := rows.get(name):
                axes.plot(row.curve("real_steps"), 100 * row.curve(key), marker="o", label=label)
        ticks = [500, 1000, 2000, 5000, 10_000, 20_000]
        axes.set(xscale="log", xlabel="Real steps", ylabel="Success on tuning levels (%)")
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        figure.legend(loc="outside right upper")
        figure.savefig(path, dpi=110)
