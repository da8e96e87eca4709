"""Runs the Python files that hold configs and sweeps."""

import re
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from comap_jax.configs import shipped
from comap_jax.errors import UserError, shortened, unknown
from comap_jax.types import flatten


def read_config(source: str, beside: Path = Path()) -> dict[str, Any]:
    """Returns the values of a config file or a shipped name, by dotted key."""
    return dict(flatten(call(locate("config", source, shipped(), beside), "config")))


def locate(kind: str, source: str, names: Mapping[str, Path], beside: Path = Path()) -> Path:
    if (path := beside / Path(source).expanduser()).is_file():
        return path
    if source not in names:
        raise unknown(f"{kind} file or name", source, names)
    return names[source]


def call(path: Path, kind: str) -> ConfigDict | dict[str, Any]:
    """Returns what the file's `get_config()` or `get_sweep()` does."""
    try:
        result = runpy.run_path(str(path))[f"get_{kind}"]()
    except Exception as error:  # It is the user's own code.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"Cannot run get_{kind}() of {where}: {_cause(error)}") from error
    if not isinstance(result, ConfigDict | dict):
        raise UserError(f"get_{kind}() of {path} must return the {kind}, not {result!r}.")
    return result


def _cause(error: Exception) -> str:
    """For a key that does not exist, `ml_collections` prints the whole config."""
    text, frames = str(error).replace("\\", ""), traceback.extract_tb(error.__traceback__)
    key = re.match(r"""['"]+(?:Key ")?([\w.]+)(?:'|" does not exist)""", text)
    if not (key and "ml_collections" in frames[-1].filename):
        return str(error) if isinstance(error, UserError) else shortened(repr(error), 600)
    nearest = re.search(r'Did you mean "(.*?)"', text)
    return f"Unknown config key {key[1]!r}." + (f" Did you mean {nearest[1]!r}?" if nearest else "")
