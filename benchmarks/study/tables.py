"""A study's table, in Markdown: success in percent, with 95% intervals over tasks and seeds."""

from collections.abc import Mapping, Sequence

from benchmarks.study.records import Row
from comap_jax.evaluation.comparison import intervals


def success(rows: Mapping[str, Row], splits: Sequence[str], reference: str) -> str:
    """The last column is the lead of `reference`, paired over the seeds that both rows have."""
    head = ["Row", "Seeds", "Real steps", "Privileges", *(f"`{split}`" for split in splits)]
    head += ["Drafts alone", f"Lead of `{reference}`"]
    lines = [head, ["---"] * len(head)]
    for name, row in rows.items():
        lines.append(
            [
                f"`{name}`",
                str(len(row.records)),
                f"{row.cost('env_steps'):,.0f}",
                ", ".join(row.privileges) or "none",
                *(_spell(intervals.rate(row.won([split]))) for split in splits),
                f"{100 * row.drafts(splits):.1f}",
                "" if name == reference else _spell(_lead(rows[reference], row, splits), "+"),
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _lead(ours: Row, theirs: Row, splits: Sequence[str]) -> intervals.Estimate:
    seeds = sorted(ours.records.keys() & theirs.records.keys())
    won, other = (row.won(splits, seeds=seeds) for row in (ours, theirs))
    return intervals.difference(won, other, same_seeds=True)


def _spell(estimate: intervals.Estimate, sign: str = "") -> str:
    mean, low, high = (100 * x for x in estimate)
    return f"{mean:{sign}.1f} ({low:.1f} to {high:.1f})".replace("-", "\N{MINUS SIGN}")
