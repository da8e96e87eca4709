"""Finds a sweep's mistakes before its first run starts."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from comap_jax.config import resolve
from comap_jax.data.demonstrations import step_limit
from comap_jax.data.tasks import fixed_subset
from comap_jax.errors import UserError
from comap_jax.evaluation.comparison import sweeps
from comap_jax.evaluation.comparison.runs import env_name
from comap_jax.modes.sweep.grid import Planned
from comap_jax.runner import inputs, stored
from comap_jax.schema import Config
from comap_jax.storage import Location
from comap_jax.workdir import Workdir


class Inputs(NamedTuple):
    """What a config's environment, data and model turned out to be."""

    fingerprints: dict[str, str]
    max_steps: int
    tasks: dict[str, list[str]]
    """Those of each evaluated split."""


class Checked(NamedTuple):
    """A sweep's run that has passed its checks, with its folder and what it will read."""

    name: str
    config: Config
    workdir: Workdir
    inputs: Inputs
    start: str | None = None


def check(runs: Sequence[Planned], folder: Location) -> list[Checked]:
    """Checks all that a run does before it loads its model, and that the runs will compare."""
    configs = {}
    for run in runs:
        with _naming(run):
            configs[run.name] = _resumable(run.config, Workdir(folder / run.name))

    # Opening an environment may be slow. So each has its turn before any has a second.
    firsts = {run.environment: run for run in reversed(runs)}
    opened: dict[str, Inputs] = {}
    checked = {}
    for run in *reversed(firsts.values()), *runs:
        config, workdir = configs[run.name], Workdir(folder / run.name)
        key = repr(
            [v for k, v in run.config.values.items() if k not in ("seed", "method.ablations")]
        )
        with _naming(run):
            opened[key] = opened.get(key) or _open(config)
            inputs.check_unchanged(workdir, opened[key].fingerprints)
        checked[run.name] = Checked(run.name, config, workdir, opened[key], run.start)
    _check_columns(list(checked.values()))
    return [checked[run.name] for run in runs]


def _resumable(config: Config, workdir: Workdir) -> Config:
    """A run that began from a shared warm start keeps that `init_from`."""
    shared = sweeps.shared_start(workdir)
    if shared and workdir.holds_run and workdir.read_config()["init_from"] == shared:
        config = resolve(config, {"init_from": config.init_from or shared})
    stored.check_usable(workdir, config := stored.as_started(workdir, config))
    if not workdir.finished_stages():
        stored.origin(config)
    return config


def _open(config: Config) -> Inputs:
    with inputs.for_training(config) as env:
        settings = config.eval
        most, mark = settings.max_episodes, env.trial_mark
        tasks = {s: fixed_subset(env.tasks(s), most, mark) for s in settings.splits}
        fingerprints = inputs.fingerprints(config, env, training=True)
        return Inputs(fingerprints, step_limit(config, env), tasks)


def _check_columns(runs: Sequence[Checked]) -> None:
    columns: dict[tuple[str, str], Checked] = {}
    for run in runs:
        for split, tasks in run.inputs.tasks.items():
            first = columns.setdefault((env_name(run.config.values), split), run)
            if (first.inputs.max_steps, first.inputs.tasks[split]) != (run.inputs.max_steps, tasks):
                raise UserError(
                    f"{first.name} and {run.name} could not be compared: they differ in the step "
                    f"limit, or in the tasks of {split}. Put them in separate sweeps."
                )


@contextlib.contextmanager
def _naming(run: Planned) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{run.name}: {error}\nNo run has started. --config.KEY@{run.environment}=VALUE sets "
            "a key for this environment alone, and --only leaves runs out."
        ) from error
