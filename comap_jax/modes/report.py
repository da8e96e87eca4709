"""`--mode=report`: prints a run's summary and writes its `report.html`."""

import sys

from comap_jax import migrations, storage
from comap_jax.data.episodes import Episode, read_episodes
from comap_jax.errors import UserError
from comap_jax.evaluation import gains, overview
from comap_jax.evaluation.browser import Browser
from comap_jax.evaluation.report import write_report
from comap_jax.evaluation.summary import print_summary, stage_title
from comap_jax.types import Record
from comap_jax.workdir import Workdir


def run(workdir: Workdir) -> None:
    """A damaged file of episodes is named and left out: the figures do not depend on it."""
    about = overview.of_run(workdir.read_manifest(), workdir.read_times().seconds)
    last = workdir.finished_stage()
    results, browser, example = workdir.read_results() or {}, Browser(), None
    outcomes = {}
    for record in reversed(results["evaluations"]):
        name = f"{stage_title(record)}, {record['split']}"
        try:
            episodes = _episodes(workdir, record)
        except UserError as error:
            browser.notes.append(f"The episodes of {name} are left out. {error}")
            continue
        browser.add(name, episodes)
        example = example or _example(record, episodes)
        if record["stage"] in (last, results.get("best_stage")):
            about.by_type += overview.by_type(name, episodes)
        if not record["repeat"]:
            outcomes[record["stage"], record["split"]] = {e.task_id: e.success for e in episodes}
    played = "imagined training" if "imagined" in results else "training"
    for stage in reversed(results["stages"]):
        try:
            if storage.exists(path := workdir.samples(stage)):
                browser.add(f"{stage}, a sample of {played}", read_episodes(path))
        except UserError as error:
            browser.notes.append(f"The training episodes of {stage} are left out. {error}")
    for records in "evaluations", "held_out":
        results[records] = list(map(migrations.current_record, results[records]))
    document, metrics = workdir.read_document(last), workdir.read_metrics()
    about.gains += gains.grids(results, metrics, outcomes)
    write_report(workdir.report, results, metrics, example, browser, document, about)
    print_summary(results, example, about.gains)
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
