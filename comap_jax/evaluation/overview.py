"""What a report tells besides the evaluations: what was run, on what, and where the time went."""

import dataclasses
from collections.abc import Mapping, Sequence

from comap_jax.data.episodes import Episode
from comap_jax.evaluation.metrics import wilson_interval
from comap_jax.evaluation.settings import public_settings
from comap_jax.evaluation.summary import ABSENT, Grid, duration, grouped
from comap_jax.types import Record

MAX_TYPES = 100
Seconds = Mapping[str, Mapping[str, float]]


@dataclasses.dataclass
class Overview:
    """Each part may be empty."""

    facts: dict[str, str] = dataclasses.field(default_factory=dict)
    settings: Record = dataclasses.field(default_factory=dict)
    gains: list[Grid] = dataclasses.field(default_factory=list)
    by_type: list[Grid] = dataclasses.field(default_factory=list)
    seconds: Seconds = dataclasses.field(default_factory=dict)


def of_run(manifest: Record, seconds: Seconds) -> Overview:
    settings, revision = public_settings(manifest), manifest.get("model_revision")
    model = f"{settings['model.name']}{f' at {revision}' if revision else ''}"
    sittings = [manifest, *manifest.get("resumed_with", ())]
    commits = dict.fromkeys(each.get("commit") or "not recorded" for each in sittings)
    facts = {
        "Model": model + " on a server" * bool(settings.get("model.url")),
        "Commit": ", then ".join(commits),
    }
    return Overview(facts, settings, seconds=seconds)


def by_type(name: str, episodes: Sequence[Episode]) -> list[Grid]:
    """Returns one table, or none if the tasks have no types."""
    won: dict[str, list[bool]] = {}
    for episode in episodes:
        won.setdefault(episode.task_type or "", []).append(episode.success)
    rows = [
        [kind or "no type", f"{len(each):,}", f"{sum(each) / len(each):.1%}", _interval(each)]
        for kind, each in sorted(won.items())[:MAX_TYPES]
    ]
    note = f"Only {MAX_TYPES} of {len(won):,} types are shown." * (len(won) > MAX_TYPES)
    header = ["Task type", "Episodes", "Success", "95% CI"]
    return [Grid(f"{name}: success by task type", header, rows, note)] if any(won) else []


def times(seconds: Seconds, metrics: Sequence[Record]) -> Grid:
    """Each stage's time in each activity. An earlier release timed only a stage's phases."""
    closing = (row for row in metrics if "seconds" in row and row["stage"] not in seconds)
    older = {
        stage: {p: sum(r["seconds"] for r in each) for p, each in grouped(rows, "phase").items()}
        for stage, rows in grouped(closing, "stage").items()
    }
    stages = {**older, **seconds}
    names = dict.fromkeys(name for spent in stages.values() for name in spent)
    stages["Total"] = {name: sum(s.get(name, 0) for s in stages.values()) for name in names}
    rows = [
        [stage, *(duration(s[n]) if n in s else ABSENT for n in names), duration(sum(s.values()))]
        for stage, s in stages.items()
    ]
    note = "The total is the wall clock, over all resumes and evaluations."
    if older or not seconds:
        note = "An earlier release timed only the phases, so the wall clock was longer."
    return Grid("Time by phase", ["Stage", *names, "Total"], rows, note)


def _interval(won: Sequence[bool]) -> str:
    return "{:.1%}-{:.1%}".format(*wilson_interval(sum(won), len(won)))
