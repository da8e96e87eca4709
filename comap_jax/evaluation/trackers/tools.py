"""One interface to TensorBoard, Weights & Biases and MLflow.

No config can name a server: only the user's own environment variables do.
"""

import abc
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

UPDATES, STEPS = "updates", "played_steps"
"""The axes. The second counts the real steps of training, without those of demonstrations."""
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
        self._reached = {axis: earlier.get(axis, -1) for axis in (UPDATES, STEPS)}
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
