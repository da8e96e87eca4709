"""Checkpoints inside a phase of training, written while it goes on."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import optax
import orbax.checkpoint as ocp

from comap_jax import storage
from comap_jax.training.checkpoints import reading, writing
from comap_jax.types import Params
from comap_jax.workdir import FORMAT_VERSION


class TrainState(NamedTuple):
    """What a phase of training resumes from: the weights, any teacher, and the optimizer."""

    weights: Params
    teacher: Params | None
    optimizer: optax.OptState | None
    """None once the phase is over."""


@dataclasses.dataclass
class TrainProgress:
    """How far a phase has come. The order of data and dropout follow from its seed and `step`."""

    step: int = 0
    decision_steps: float = 0.0
    tokens: int = 0
    next_report: float = 0.0
    unreported: list[Any] = dataclasses.field(default_factory=list)
    """The figures and size of each update since the last report."""
    reported: list[dict[str, float]] = dataclasses.field(default_factory=list)
    finished: bool = False


class PhaseCheckpointer:
    """One phase's. The last one is removed only once the next is whole."""

    def __init__(self, folder: storage.Location, interval: float) -> None:
        self.earlier_seconds = 0.0
        """What the phase took before this process took it up."""
        self._folder, self._interval = folder, interval
        self._began = self._saved = time.monotonic()
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        with writing(folder):
            self._manager = ocp.CheckpointManager(storage.absolute(folder), options=options)

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        """On the way out, waits until the last snapshot is whole."""
        try:
            yield
        finally:
            with writing(self._folder):
                self._manager.close()

    def due(self) -> bool:
        """Also raises the error of a save that has failed in the background."""
        with writing(self._folder):
            if not self._manager.is_saving_in_progress():
                self._manager.wait_until_finished()
        return time.monotonic() - self._saved >= self._interval

    def save(self, train_state: TrainState, position: TrainProgress) -> None:
        """Returns once the arrays are on the host."""
        if position.step == self._manager.latest_step():
            return
        seconds = self.earlier_seconds + time.monotonic() - self._began
        record = {"format_version": FORMAT_VERSION, "seconds": seconds, "position": vars(position)}
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(_by_name(train_state)),
            position=ocp.args.JsonSave(copy.deepcopy(record)),
        )
        with writing(self._folder):
            self._manager.save(position.step, args=items, force=True)
        self._saved = time.monotonic()

    def restore(self, like: TrainState) -> tuple[TrainState, TrainProgress] | None:
        """Reads the last snapshot, if there is one, into the shardings of `like`."""
        if (step := self._manager.latest_step()) is None:
            return None

        def read(**items: Any) -> Any:
            return self._manager.restore(step, args=ocp.args.Composite(**items))

        with reading(self._folder):
            record = read(position=ocp.args.JsonRestore()).position
            if (version := record["format_version"]) != FORMAT_VERSION:
                raise ValueError(f"it has format version {version!r}, not {FORMAT_VERSION}")
            position, self.earlier_seconds = TrainProgress(**record["position"]), record["seconds"]
            like = like._replace(optimizer=None) if position.finished else like
            arrays = read(arrays=ocp.args.StandardRestore(_by_name(like))).arrays
        return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], like), position


def _by_name(train_state: TrainState) -> dict[str, jax.Array]:
    return {_name(path): x for path, x in jax.tree.leaves_with_path(train_state)}


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")
