"""A run's record: one small file with all that a study's tables and curves need of it.

A folder of them, `seed_<n>.json`, is one row. `python -m benchmarks.study` writes them.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from comap_jax import storage
from comap_jax.errors import UserError
from comap_jax.storage import Location

FORMAT_VERSION = 2
MAX_BYTES = 2**24


class _Stage(msgspec.Struct):
    split: str
    success_rate: float
    real_steps: int | None = None
    draft_only_success_rate: float | None = None


class RunRecord(msgspec.Struct):
    """The parts of a record that a comparison reads."""

    format_version: Literal[2]
    seed: int
    config: dict[str, Any]
    """The keys that differ from their defaults."""
    privileges: list[str] | None
    training: dict[str, int]
    stages: list[_Stage]
    won: dict[str, Annotated[str, msgspec.Meta(pattern=r"\A[01]+\Z")]]
    """For each reported split, a 1 or 0 for each task, in the order of their ids."""


def rows_in(folder: Location) -> list[Location]:
    """Returns `folder` if it is a row, or else the rows in it, as in a study's folder."""
    files = sorted(folder.glob("seed_*.json")) or sorted(folder.glob("*/seed_*.json"))
    return list(dict.fromkeys(file.parent for file in files))


def read_row(folder: Location) -> Iterator[tuple[Location, RunRecord]]:
    config = None
    for path in sorted(folder.glob("seed_*.json")):
        try:
            record = msgspec.json.decode(storage.read_at_most(path, MAX_BYTES), type=RunRecord)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"{path} is damaged, or is not of this release: {error}") from error
        if config not in (None, record.config):
            raise UserError(f"The seeds in {folder} were run with different settings.")
        config = record.config
        yield path, record
