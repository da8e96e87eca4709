"""The README's plot: success by stage, and success against the tokens spent on looking ahead."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.study.records import AGENT, Row
from comap_jax.evaluation.charts import STYLE

_LABELS = {
    "drafts": "drafts alone",
    AGENT: "lookahead",
    "other_step": "another step's prediction",
    "no_candidates": "no candidates",
}


def draw(comap: Row, sft: Row, path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 3.2), layout="constrained")
        by_stage, by_cost = figure.subplots(1, 2, sharey=True)
        names = [stage.replace("_", "\n") for stage in comap.stages]
        for key, way in ("success_rate", AGENT), ("draft_only_success_rate", "drafts"):
            rates = [100 * comap.figure(key, i).mean() for i in range(len(names))]
            by_stage.plot(names, rates, marker="o", label=_LABELS[way])
        by_stage.axhline(100 * sft.won().mean(), color="grey", linestyle="--", label="sft")
        by_stage.set(ylabel="Success (%), both splits")
        by_stage.legend()

        def point(way: str) -> tuple[float, float]:
            return comap.tokens(way), 100 * comap.won(way).mean()

        selective = [way for way in comap.ways if way.startswith("sure_")]
        curve = zip(*map(point, ["drafts", *selective, AGENT]), strict=True)
        by_cost.plot(*curve, marker="o", label="looking ahead more and more often")
        for way, label in _LABELS.items():
            by_cost.plot(*point(way), marker="o", color="black")
            offset = 0, 6 if way in ("drafts", AGENT) else -14
            by_cost.annotate(label, point(way), offset, textcoords="offset points", ha="center")
        by_cost.set(xlabel="Tokens in an episode")
        by_cost.margins(0.2)
        by_cost.legend()
        figure.savefig(path, dpi=110)
