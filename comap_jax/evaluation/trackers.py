"""Shows a run's metrics in TensorBoard, Weights & Biases and MLflow, as one curve each.

`metrics.jsonl` is the record. A tracker's local files are written anew from it at every start, and
a server is sent only the points beyond those that it has. No config can name a server: only the
user's own environment variables do.
"""

import abc
import contextlib
import importlib.util
import math
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from comap_jax.errors import UserError, missing_extra, printable
from comap_jax.types import Record
from comap_jax.workdir import Workdir

UPDATES, STEPS = "updates", "played_steps"
"""The axes. The second counts the real steps of training, without those of demonstrations."""
_PREFIXES = {UPDATES: "", STEPS: "by_steps/"}
_NOT_VALUES = "format_version", "step", UPDATES, STEPS
_PROJECT = "comap_jax"


class TrackedRun(NamedTuple):
    """What a tracker is told of a run. The `id` stays the same when it resumes."""

    id: str
    name: str
    settings: Mapping[str, Any]


class Tracker(abc.ABC):
    """One tool's view of a run. `folder` is empty, and is the place for its files."""

    @abc.abstractmethod
    def __init__(self, run: TrackedRun, folder: Path) -> None: ...

    @abc.abstractmethod
    def log(self, values: Mapping[str, float], axis: str, x: int) -> None:
        """Adds one point to each of the named curves."""

    def reached(self, name: str, axis: str) -> int:
        """Returns where an earlier process has left a curve, or -1."""
        return -1

    @abc.abstractmethod
    def close(self, finished: bool) -> None: ...


class TensorBoard(Tracker):
    """It writes event files."""

    def __init__(self, run: TrackedRun, folder: Path) -> None:
        import tensorboardX

        self._writer = tensorboardX.SummaryWriter(str(folder), flush_secs=10)

    def log(self, values: Mapping[str, float], axis: str, x: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, x)

    def close(self, finished: bool) -> None:
        self._writer.close()


class WeightsAndBiases(Tracker):
    """It is offline unless `WANDB_MODE` is `online`."""

    def __init__(self, run: TrackedRun, folder: Path) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Its telemetry too.
        import wandb

        is_online = os.environ.get("WANDB_MODE") == "online"
        settings = wandb.Settings(
            mode="online" if is_online else "offline",
            # Else a settings file in the current folder, which may be anyone's, could name one.
            base_url=os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai"),
            console="off",
            silent=not is_online,
            symlink=False,
            save_code=False,
            disable_git=True,
            disable_job_creation=True,
            sagemaker_disable=True,
            x_disable_meta=True,
            x_disable_stats=True,  # They ask a cloud's metadata host.
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            dir=folder,
            id=run.id,
            name=run.name,
            config=dict(run.settings),
            resume="allow" if is_online else None,
            reinit="create_new",
            settings=settings,
        )
        earlier: Any = self._run.summary if self._run.resumed else {}
        self._reached = {axis: earlier.get(axis, -1) for axis in _PREFIXES}
        self._defined: set[str] = set()

    def log(self, values: Mapping[str, float], axis: str, x: int) -> None:
        for name in values.keys() - self._defined:
            self._run.define_metric(name, step_metric=axis)
        self._defined.update(values)
        self._run.log({**values, axis: x})

    def reached(self, name: str, axis: str) -> int:
        return self._reached[axis]

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))


class Mlflow(Tracker):
    """It writes a file store, unless `MLFLOW_TRACKING_URI` is set."""

    def __init__(self, run: TrackedRun, folder: Path) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        import mlflow

        self._entities = mlflow.entities
        if not (address := os.environ.get("MLFLOW_TRACKING_URI")):
            # MLflow makes these once in a process, and a resume has removed them.
            (folder / "mlruns/.trash").mkdir(parents=True)
            address = (folder / "mlruns").as_uri()
        self._client = client = mlflow.MlflowClient(address)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        if earlier := client.search_runs([experiment], f"tags.{_PROJECT}_id = '{run.id}'"):
            self._id, self._earlier = earlier[0].info.run_id, set(earlier[0].data.metrics)
            client.update_run(self._id, "RUNNING")
            return
        made = client.create_run(experiment, tags={f"{_PROJECT}_id": run.id}, run_name=run.name)
        self._id, self._earlier = made.info.run_id, set()
        params = [self._entities.Param(key, str(x)) for key, x in run.settings.items()]
        client.log_batch(self._id, params=params)

    def log(self, values: Mapping[str, float], axis: str, x: int) -> None:
        now = round(1000 * time.time())
        metrics = [self._entities.Metric(name, value, now, x) for name, value in values.items()]
        self._client.log_batch(self._id, metrics)

    def reached(self, name: str, axis: str) -> int:
        history = self._client.get_metric_history(self._id, name) if name in self._earlier else ()
        return max((metric.step for metric in history), default=-1)

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "KILLED")


TRACKERS: dict[str, type[Tracker]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
    "mlflow": Mlflow,
}


def require(names: Iterable[str]) -> None:
    """Refuses a tracker that is not installed, without importing it."""
    for name in names:
        if name != "tensorboard" and not importlib.util.find_spec(name):
            raise missing_extra(f"The tracker {name}", name)


class Curves:
    """Turns rows of metrics into points, and gives a tracker those that lead a curve onwards.

    A tracker that fails is left out until the run is resumed: training matters more.
    """

    def __init__(self, name: str, tracker: Tracker) -> None:
        self._name, self._tracker, self._has_failed = name, tracker, False
        self._reached: dict[str, int] = {}

    def add(self, row: Record) -> None:
        """A row of an earlier release has no place on the axes. Losses go by updates alone."""
        if self._has_failed or UPDATES not in row:
            return
        values = {
            _plain(f"{row['phase']}/{key}"): float(value)
            for key, value in row.items()
            if key not in _NOT_VALUES and isinstance(value, int | float) and math.isfinite(value)
        }
        with self._surviving():
            for axis in [UPDATES] if "loss" in row else _PREFIXES:
                named = {_PREFIXES[axis] + name: value for name, value in values.items()}
                for name in named.keys() - self._reached.keys():
                    self._reached[name] = self._tracker.reached(name, axis)
                if new := {k: x for k, x in named.items() if self._reached[k] < row[axis]}:
                    self._tracker.log(new, axis, row[axis])
                    self._reached |= dict.fromkeys(new, int(row[axis]))

    def close(self, finished: bool) -> None:
        with self._surviving():
            self._tracker.close(finished)

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each library has errors of its own.
            self._has_failed = True
            print(printable(f"warning: {self._name} is given up: {error}"), file=sys.stderr)


@contextlib.contextmanager
def tracking(name: str, run: TrackedRun, workdir: Workdir) -> Iterator[Curves]:
    """Yields a tracker's curves, which hold all that the workdir has logged so far."""
    with workdir.tracker_folder(name) as folder:
        try:
            curves = Curves(name, TRACKERS[name](run, folder))
        except OSError:
            raise
        except Exception as error:
            raise UserError(f"The tracker {name} cannot start: {error}") from error
        finished = False
        try:
            for row in workdir.read_metrics():
                curves.add(row)
            yield curves
            finished = True
        finally:
            curves.close(finished)


def _plain(name: str) -> str:
    """MLflow makes a path of a name."""
    return "/".join(re.sub(r"[^A-Za-z0-9_-]", "_", part) or "_" for part in name.split("/"))
