"""`--mode=report`: prints a run's summary and writes its `report.html`."""

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode, read_episodes
from comap_jax.modes import inputs
from comap_jax.workdir import Record, Workdir


def run(config: ConfigDict, workdir: Workdir) -> None:
    from comap_jax.evaluation.report import write_report
    from comap_jax.evaluation.summary import print_summary

    inputs.finished_stage(workdir)
    results = workdir.read_results() or {}
    example = _example(workdir, results)
    write_report(workdir.report, results, workdir.read_metrics(), example)
    print_summary(results, example)
    print(f"\nCurves and tables: {workdir.report}")


def _example(workdir: Workdir, results: Record) -> Record | None:
    """From the latest evaluation with a revision: a short episode that has one, won if possible."""

    def rank(episode: Episode) -> tuple[bool, int]:
        return not episode.success, len(episode.steps)

    for record in reversed(results["evaluations"]):
        stage, split = record["stage"], record["split"]
        episodes = read_episodes(workdir.episodes(stage, split, record["repeat"]))
        if revised := [e for e in episodes if any(step.revised for step in e.steps)]:
            return {"stage": stage, "split": split, "episode": min(revised, key=rank).to_json()}
    return None
