"""`--mode=report`: prints a run's summary and writes its `report.html`."""

import sys

from comap_jax import migrations
from comap_jax.data.episodes import Episode, read_episodes
from comap_jax.errors import UserError
from comap_jax.evaluation.browser import Browser
from comap_jax.evaluation.report import write_report
from comap_jax.evaluation.summary import print_summary, stage_title
from comap_jax.types import Record
from comap_jax.workdir import Workdir


def run(workdir: Workdir) -> None:
    """A damaged file of episodes is named and left out: the figures do not depend on it."""
    workdir.read_manifest()
    last = workdir.finished_stage()
    results, browser, example = workdir.read_results() or {}, Browser(), None
    for record in reversed(results["evaluations"]):
        name = f"{stage_title(record)}, {record['split']}"
        try:
            episodes = _episodes(workdir, record)
        except UserError as error:
            browser.notes.append(f"The episodes of {name} are left out. {error}")
        else:
            browser.add(name, episodes)
            example = example or _example(record, episodes)
    for records in "evaluations", "held_out":
        results[records] = list(map(migrations.current_record, results[records]))
    document = workdir.read_document(last)
    write_report(workdir.report, results, workdir.read_metrics(), example, browser, document)
    print_summary(results, example)
    for note in browser.notes:
        print(f"warning: {note}", file=sys.stderr)
    print(f"\nCurves, tables and episodes: {workdir.report}")


def _episodes(workdir: Workdir, record: Record) -> list[Episode]:
    path = workdir.episodes(record["stage"], record["split"], record["repeat"])
    if len(episodes := read_episodes(path)) != record["episodes"]:
        raise UserError(f"{path} holds {len(episodes)} of its {record['episodes']} episodes.")
    return episodes


def _example(record: Record, episodes: list[Episode]) -> Record | None:
    """A short episode that has a revision, won if possible."""
    if not (revised := [e for e in episodes if any(step.revised for step in e.steps)]):
        return None
    chosen = min(revised, key=lambda episode: (not episode.success, len(episode.steps)))
    return {"stage": record["stage"], "split": record["split"], "episode": chosen.to_json()}
