"""The files of a run. `docs/formats.md` describes them."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from comap_jax import migrations, storage
from comap_jax.errors import UserError, check_version, explained
from comap_jax.storage import Location, folders
from comap_jax.storage.lock import lock
from comap_jax.storage.log import append_log
from comap_jax.types import Record

FORMAT_VERSION = 1
STAGE_NAME = re.compile(r"\w[\w.-]*")
_CONTENTS = (
    "results.json",
    "metrics.jsonl",
    "report.html",
    "benchmark",
    "checkpoints",
    "episodes",
    "memory",
    "progress",
    "tokenizer",
    "tensorboard",
    "trackers",
    "samples",
    "times.json",
)


class RunPlan(msgspec.Struct):
    """What a run's method has said of it. It is stored, so that readers import no method."""

    stages: list[str]
    roles: list[str]
    trained_roles: list[str]
    keys: dict[str, Any]
    """The config keys that define the run, with their defaults."""
    warm_start_key: int | None


class Times(msgspec.Struct):
    """A run's wall clock. A run of an earlier release has none."""

    started: str | None = None
    seconds: dict[str, dict[str, float]] = {}
    """By stage, and then by activity."""


class Workdir:
    """A stage is finished once `results.json` lists it. Files are replaced whole or not at all.

    It is a local folder or a `gs://` path. One process locks it and writes; any may read.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.locate(path)
        self.tokenizer = self.path / "tokenizer"
        self.report = self.path / "report.html"
        self.progress = self.path / "progress"
        self._config = self.path / "config.json"
        self._results = self.path / "results.json"
        self._metrics = self.path / "metrics.jsonl"
        self._log = append_log(self._metrics)

    def checkpoint(self, stage: str) -> Location:
        return self.path / "checkpoints" / stage

    def episodes(self, stage: str, split: str, repeat: int = 0) -> Location:
        name = f"{split}.{repeat}" if repeat else split
        return self.path / "episodes" / stage / f"{name}.jsonl"

    def benchmark(self, stage: str, split: str, repeat: int = 0) -> Location:
        """The folder of what the benchmark's own tools read."""
        return self.path / "benchmark" / stage / self.episodes(stage, split, repeat).stem

    def samples(self, stage: str) -> Location:
        """The file of a few of the stage's training episodes."""
        return self.path / "samples" / f"{stage}.jsonl"

    def tracked(self, tracker: str) -> Location:
        return self.path / (f"{tracker}/run" if tracker == "tensorboard" else f"trackers/{tracker}")

    @property
    def holds_run(self) -> bool:
        with self._reading():
            return storage.exists(self._config)

    def check_empty(self) -> None:
        """Refuses a folder with files that a run would overwrite."""
        with self._reading():
            taken = [name for name in _CONTENTS if storage.exists(self.path / name)]
        if taken:
            raise UserError(
                f"{self.path} is not a run, and a run would overwrite its {taken[0]}. "
                "Choose another --workdir."
            )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other processes out. If this one is killed, its lock lapses."""
        with lock(self.path), self._log.writing():
            yield

    def read_manifest(self) -> Record:
        """Returns all of `config.json`: the config, and what the run stands on."""
        if (manifest := self._read(self._config)) is None:
            raise UserError(f"{self.path} holds no run: it has no config.json.")
        return manifest

    def read_config(self) -> Record:
        """Returns the stored config's values by dotted key. They are data, and not checked."""
        return migrations.current_config(self.read_manifest())

    def read_plan(self) -> RunPlan | None:
        """Returns None for a run of an earlier release, which stored none."""
        try:
            return msgspec.convert(self.read_manifest().get("plan"), RunPlan | None)
        except msgspec.ValidationError as error:
            raise UserError(f"The run in {self.path} is damaged: {error}") from error

    def write_manifest(self, manifest: Record) -> None:
        self._write(self._config, {**manifest, "config_version": migrations.CONFIG_VERSION})

    def read_results(self) -> Record | None:
        """Refuses names that are not plain, since files are found and removed by them."""
        results = self._read(self._results)
        for stage in (results or {}).get("stages", ()):
            if not (isinstance(stage, str) and STAGE_NAME.fullmatch(stage)):
                raise UserError(f"{self._results} is damaged: {stage!r} cannot name a stage.")
        return results

    def write_results(self, results: Record) -> None:
        self.flush()
        self._write(self._results, results)

    def read_times(self) -> Times:
        try:
            return msgspec.convert(self._read(path := self.path / "times.json") or {}, Times)
        except msgspec.ValidationError as error:
            raise UserError(f"{path} is damaged: {error}") from error

    def write_times(self, started: str, seconds: dict[str, dict[str, float]]) -> None:
        self._write(self.path / "times.json", {"started": started, "seconds": seconds})

    def read_memory(self, stage: str) -> Record:
        """Returns what the method knew after `stage`, besides its weights."""
        return (self._read(self.path / "memory" / f"{stage}.json") or {}).get("memory", {})

    def read_document(self, stage: str) -> str | None:
        """Returns that memory as Markdown, if the method has written it so."""
        return (self._read(self.path / "memory" / f"{stage}.json") or {}).get("document")

    def write_memory(self, stage: str, memory: Record, document: str | None = None) -> None:
        self._write(
            self.path / "memory" / f"{stage}.json", {"memory": memory, "document": document}
        )

    def write_learned(self, stage: str, split: str, repeat: int, memory: Record) -> None:
        """Stores what a method has learned in the course of an evaluation."""
        name = self.episodes(stage, split, repeat).stem
        self._write(self.path / "memory" / stage / f"{name}.json", {"memory": memory})

    def finished_stages(self) -> list[str]:
        return (self.read_results() or {}).get("stages", [])

    def finished_stage(self, stage: str | None = None) -> str:
        """Returns `stage`, or else the last finished one."""
        finished = self.finished_stages()
        if not finished or (stage and stage not in finished):
            raise UserError(
                f"{self.path} has not finished {repr(stage) if stage else 'any stage'}. "
                f"Finished stages: {', '.join(finished) or 'none'}."
            )
        return stage or finished[-1]

    def chosen_stage(self, stage: str | None) -> str:
        """Returns `stage`, or else the best on `tuning` if the run names one, or else the last."""
        if not stage and (stage := (self.read_results() or {}).get("best_stage")):
            print(f"Using {self.finished_stage(stage)}, the best stage on tuning.", file=sys.stderr)
        return self.finished_stage(stage)

    def read_metrics(self) -> list[Record]:
        with self._reading():
            lines = self._log.read()
        # What follows the last newline is nothing, or a row that a kill cut short.
        return [_parse(line, self._metrics) for line in lines.split(b"\n")[:-1]]

    def log(self, row: Record) -> None:
        """Adds a row to the metrics. In a bucket, a kill loses the last seconds' rows."""
        self._log.append(_lines([{"format_version": FORMAT_VERSION, **row}]))

    def flush(self) -> None:
        """Returns once every logged row is stored."""
        self._log.flush()

    def forget_unfinished(self) -> None:
        """Drops the metrics of an interrupted stage, which is about to be run again."""
        finished = self.finished_stages()
        self.write_lines(self._metrics, (r for r in self.read_metrics() if r["stage"] in finished))

    def write_lines(self, path: Location, records: Iterable[Record]) -> None:
        if path == self._metrics:
            self._log.replace(_lines(records))
        else:
            storage.replace(path, _lines(records))

    def save_tokenizer(self, tokenizer: Any) -> None:
        with folders.staged(self.tokenizer) as folder:
            tokenizer.save_pretrained(folder)

    @contextlib.contextmanager
    def tokenizer_folder(self) -> Iterator[Path]:
        """Yields a local folder to load the run's tokenizer from."""
        with contextlib.ExitStack() as stack:
            with self._reading():
                folder = stack.enter_context(folders.fetched(self.tokenizer))
            yield folder

    def tracker_folder(self, tracker: str) -> contextlib.AbstractContextManager[Path]:
        """Yields an emptied local folder for a tracker's files."""
        return folders.mirrored(self.tracked(tracker))

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return explained(f"Cannot read {self.path}")

    def _read(self, path: Location) -> Record | None:
        with self._reading():
            return _parse(storage.read(path), path) if storage.exists(path) else None

    def _write(self, path: Location, record: Record) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2) + "\n"
        storage.replace(path, text.encode())


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _parse(data: bytes, path: Location) -> Record:
    try:
        record = json.loads(data)
        version = record["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by comap_jax: {error!r}") from error
    check_version(version, FORMAT_VERSION, path)
    return record
