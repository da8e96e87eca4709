"""`--mode=sweep`: runs methods on environments with several seeds, and compares them."""

import gc
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from comap_jax.config import resolve
from comap_jax.errors import UserError, printable
from comap_jax.evaluation.comparison import sweeps
from comap_jax.evaluation.comparison.runs import latest_records
from comap_jax.modes import compare, evaluate, train
from comap_jax.modes.sweep import checks, grid
from comap_jax.modes.sweep.checks import Checked
from comap_jax.modes.sweep.sharing import find_warm_start, warm_start_of
from comap_jax.runner import process, stored
from comap_jax.schema import Config
from comap_jax.storage import Location
from comap_jax.storage.lock import lock
from comap_jax.workdir import Workdir


class RunsFailed(OSError):
    """Ends the command with status 1, once every other run has had its turn."""


def run(source: str, overrides: Mapping[str, Any], workdir: Workdir, only: str | None) -> None:
    folder, output = workdir.path, workdir.path / grid.COMPARISON
    planned = grid.plan(source, overrides, only.split(",") if only else ())
    if workdir.holds_run:
        raise UserError(f"{folder} holds a single run. Choose another --workdir for a sweep.")
    compare.check_output(output)
    print(f"Checking {len(planned)} runs.", flush=True)
    runs = checks.check(planned, folder)

    process.prepare(runs[0].config)
    with lock(folder):
        sweeps.add_to_list(folder, (each.name for each in runs))
        failures = []
        for number, each in enumerate(runs, start=1):
            if failure := _attempt(each, folder, f"[{number}/{len(runs)}] {each.name}"):
                failures.append(f"{each.name}: {failure}")
            gc.collect()  # The next run needs the device's memory.
        try:
            compare.run([str(folder)], str(output), None)
        except UserError as error:
            if not failures:
                raise
            print(error, file=sys.stderr)
    if failures:
        summary = f"{len(failures)} of {len(runs)} runs failed. The same command tries them again."
        raise RunsFailed("\n".join([summary, *failures]))


def _attempt(run: Checked, folder: Location, title: str) -> str | None:
    """Returns why the run failed, if it did. A signal is no failure, and ends the sweep."""
    try:
        _advance(run, folder, title)
    except Exception as error:
        if not isinstance(error, UserError | OSError):
            traceback.print_exception(error)
        cause = printable(error if isinstance(error, UserError) else repr(error))
        print(f"{title}: failed: {cause}", file=sys.stderr, flush=True)
        return cause
    return None


def _advance(run: Checked, folder: Location, title: str) -> None:
    def say(what: str) -> None:
        print(f"{title}: {what}", flush=True)

    config = run.config
    if stored.is_finished(run.workdir):
        say("finished")
    elif run.workdir.holds_run:
        say("resuming")
        train.run(config, run.workdir)
    else:
        config = _with_shared_start(run, folder)
        say(f"starting from {config.init_from}" if config.init_from else "starting")
        train.run(config, run.workdir)
    if splits := _stale_splits(run):
        say(f"evaluating {', '.join(splits)} with the new settings")
        evaluate.run(resolve(config, {"eval.splits": splits}), run.workdir)


def _with_shared_start(run: Checked, folder: Location) -> Config:
    others = (Workdir(folder / name) for name in sweeps.listed(folder))
    start = (
        warm_start_of(Workdir(folder / run.start)) if run.start else find_warm_start(run, others)
    )
    if start:
        sweeps.note_shared_start(run.workdir, start)
    return resolve(run.config, {"init_from": start or run.config.init_from})


def _stale_splits(run: Checked) -> list[str]:
    """Those on which a finished run was not last evaluated as its config now asks."""
    settings, records = run.config.eval, latest_records(run.workdir.read_results() or {})
    done = {split: (r["episodes"], r["temperature"], r["top_p"]) for split, r in records.items()}
    return [
        split
        for split, tasks in run.inputs.tasks.items()
        if done.get(split) != (len(tasks), settings.temperature, settings.top_p)
    ]
