"""What a run has gained over its own start, by the two reporting rules of ASPIRE (2608.31111).

The last stage is held against the first, with the best beside it. And the gain that a method
measured for itself is held against that on tasks which it never trained on.
"""

import statistics
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from comap_jax.evaluation.comparison import intervals
from comap_jax.evaluation.summary import ABSENT, Grid, grouped, is_present
from comap_jax.types import Record

Outcomes = Mapping[tuple[str, str], Mapping[str, bool]]
"""Whether each task was won, by stage and split. Some may be missing."""


def grids(results: Record, metrics: Sequence[Record], episodes: Outcomes) -> Iterator[Grid]:
    """Yields nothing unless two stages have played the same tasks."""
    records = [record for record in results["evaluations"] if not record.get("repeat")]
    stages = [s for s in results["stages"] if any(record["stage"] == s for record in records)]
    unseen = []
    for split, played in grouped(records, "split").items():
        by_stage = {record["stage"]: record for record in played}
        if len(stages) < 2 or not {stages[0], stages[-1]} <= by_stage.keys():
            continue
        start, last = by_stage[stages[0]], by_stage[stages[-1]]
        alike = {s: r for s, r in by_stage.items() if r["tasks_hash"] == start["tasks_hash"]}
        if last["stage"] not in alike:  # The limit on episodes has changed at a resume.
            continue
        highest = max(reversed(alike.values()), key=lambda record: record["success_rate"])
        best = alike.get(results.get("best_stage", ""), highest)
        rows = [
            [f"{title}: {r['stage']}", f"{r['success_rate']:.1%}", *_gain(r, start, episodes)]
            for title, r in (("Start", start), ("Last", last), ("Best", best))
        ]
        header = ["Stage", "Success", "Gain in points", "Paired 95% interval"]
        note = "The best stage was picked on these tasks, which flatters it."
        is_picked_here = split == "tuning" or "best_stage" not in results
        yield Grid(f"{split}: against the start", header, rows, note * is_picked_here)
        if split != "train":
            unseen.append([f"On {split}, never trained on", rows[1][2]])
    if unseen:
        gain, how = own_gain(metrics)
        rows = [[f"Its own: {how}", _points(gain)], *unseen]
        yield Grid("The method's own gain, and that on unseen tasks", ["Gain", "Points"], rows)


def own_gain(metrics: Sequence[Record]) -> tuple[float | None, str]:
    """Returns the gain that training measured, and how it did so."""
    rows = [row for row in metrics if row["phase"] in ("experience", "imagined_experience")]
    kind = "imagined " * any(row["phase"] != "experience" for row in rows)
    if gains := [row["own_gain"] for row in rows if is_present(row.get("own_gain"))]:
        return sum(gains), f"the sum of its gate's {kind}gains"
    stages = grouped((row for row in rows if is_present(row.get("success_rate"))), "stage")
    if len(stages) < 2:
        return None, "it played in fewer than two stages"
    first, *_, last = stages
    before, after = (
        statistics.fmean(row["success_rate"] for row in stages[stage]) for stage in (first, last)
    )
    return after - before, f"{kind}training success, {first} to {last}"


def _gain(record: Record, start: Record, episodes: Outcomes) -> list[str]:
    if record is start:
        return [ABSENT, ABSENT]
    gain = _points(record["success_rate"] - start["success_rate"])
    ours, theirs = (episodes.get((r["stage"], r["split"]), {}) for r in (record, start))
    if not ours or ours.keys() != theirs.keys():
        return [gain, ABSENT]
    tasks, mark = sorted(ours), record.get("trial_mark")
    after, before = (
        intervals.pooled(np.array([[won[task] for task in tasks]], float), tasks, mark)
        for won in (ours, theirs)
    )
    _, low, high = intervals.difference(after, before, same_seeds=True)
    return [gain, f"{_points(low)} to {_points(high)}"]


def _points(share: float | None) -> str:
    return ABSENT if share is None else f"{100 * share:+z.1f}"
