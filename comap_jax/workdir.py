"""The files of a run. `docs/formats.md` describes them."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from comap_jax.config import differences, resolve
from comap_jax.errors import UserError

FORMAT_VERSION = 1
Record = dict[str, Any]
_LOCK, _PARTIAL = ".lock", ".partial"
_CONTENTS = (
    "results.json",
    "metrics.jsonl",
    "report.html",
    "checkpoints",
    "episodes",
    "tokenizer",
    "tensorboard",
)


class Workdir:
    """A stage is finished once `results.json` lists it. Files are replaced whole or not at all."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.tokenizer = self.path / "tokenizer"
        self.report = self.path / "report.html"
        self._config = self.path / "config.json"
        self._results = self.path / "results.json"
        self._metrics = self.path / "metrics.jsonl"

    def checkpoint(self, stage: str) -> Path:
        return self.path / "checkpoints" / stage

    def episodes(self, stage: str, split: str, repeat: int = 0) -> Path:
        name = f"{split}.{repeat}" if repeat else split
        return self.path / "episodes" / stage / f"{name}.jsonl"

    def events(self, stage: str) -> Path:
        return self.path / "tensorboard" / stage

    @property
    def holds_run(self) -> bool:
        return self._config.exists()

    def check_usable(self, config: ConfigDict) -> None:
        """Refuses a folder with another run, or with files that a run would overwrite."""
        if self.holds_run:
            if changes := differences(self.read_config(), config):
                raise UserError(
                    f"{self.path} holds a different run: {'; '.join(changes[:5])}. "
                    "Choose another --workdir."
                )
        elif taken := [name for name in _CONTENTS if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} is not a run, and a run would overwrite its {taken[0]}. "
                "Choose another --workdir."
            )

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other processes out. The system drops the claim if this one is killed."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"Another process is using {self.path}.") from error
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error}") from error
        try:
            yield
        finally:
            lock.release()

    def read_manifest(self) -> Record:
        """Returns all of `config.json`: the config, and what the run stands on."""
        if not self.holds_run:
            raise UserError(f"{self.path} holds no run: it has no config.json.")
        return _parse(self._config.read_bytes(), self._config)

    def read_config(self) -> ConfigDict:
        return resolve(self.read_manifest()["config"])

    def config_with(self, changes: ConfigDict | Mapping[str, Any]) -> ConfigDict:
        """Returns the run's config with other values for some runtime keys."""
        stored = self.read_config()
        if refused := differences(stored, config := resolve(stored, changes)):
            raise UserError(f"The run in {self.path} cannot be changed: {refused[0]}.")
        return config

    def write_manifest(self, manifest: Record) -> None:
        self._write(self._config, manifest)

    def read_results(self) -> Record | None:
        return _parse(self._results.read_bytes(), self._results) if self._results.exists() else None

    def write_results(self, results: Record) -> None:
        self._write(self._results, results)

    def finished_stages(self) -> list[str]:
        return (self.read_results() or {}).get("stages", [])

    def read_metrics(self) -> list[Record]:
        lines = self._metrics.read_bytes() if self._metrics.exists() else b""
        # What follows the last newline is nothing, or a row that a kill cut short.
        return [_parse(line, self._metrics) for line in lines.split(b"\n")[:-1]]

    def log(self, row: Record) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, **row}) + "\n")

    def forget_unfinished(self) -> None:
        """Drops the metrics of an interrupted stage, which is about to be run again."""
        finished = self.finished_stages()
        self.write_lines(self._metrics, (r for r in self.read_metrics() if r["stage"] in finished))

    def write_lines(self, path: Path, records: Iterable[Record]) -> None:
        self._replace(path, "".join(json.dumps(record) + "\n" for record in records))

    def _write(self, path: Path, record: Record) -> None:
        self._replace(
            path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2) + "\n"
        )

    def _replace(self, path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path / _PARTIAL
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)


def _parse(data: bytes, path: Path) -> Record:
    try:
        record = json.loads(data)
        version = record["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by comap_jax: {error!r}") from error
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version!r}, and this release reads {FORMAT_VERSION}."
        )
    return record
