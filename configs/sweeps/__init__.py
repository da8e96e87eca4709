"""The shipped sweeps. Each file's `get_sweep()` names environments, methods and seeds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def shipped() -> dict[str, Path]:
    """Returns the file of each sweep, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}


def by_row(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns each row's own keys as settings of the form `KEY@ROW`."""
    return {f"{key}@{name}": x for name, row in rows.items() for key, x in row.items()}
