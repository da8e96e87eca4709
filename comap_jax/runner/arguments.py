"""Checks the arguments of the Python interface, and names a wrong one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from comap_jax.errors import SURROGATE, UserError

MAX_CHARACTERS = 2**22


def source(path: Any, stage: Any, overrides: Any) -> tuple[str, str | None, Mapping[str, Any]]:
    """Returns what a loader was given."""
    _expect("path", path, isinstance(path, str | os.PathLike), "a path")
    _expect("stage", stage, isinstance(stage, str | None), "a stage's name")
    _expect("overrides", overrides, isinstance(overrides, Mapping | None), "a dict of config keys")
    return os.fspath(path), stage, overrides or {}


def sequence(name: str, values: Any) -> Sequence[Any]:
    is_list = isinstance(values, Sequence) and not isinstance(values, str | bytes | bytearray)
    _expect(name, values, is_list, "a list")
    return values


def text(name: str, value: Any) -> str:
    _expect(name, value, isinstance(value, str), "a string")
    if len(value) > MAX_CHARACTERS:
        raise UserError(f"{name} has more than {MAX_CHARACTERS:,} characters.")
    if SURROGATE.search(value):
        raise UserError(f"{name} is not text: it holds half of a surrogate pair.")
    return value


def texts(name: str, values: Any) -> tuple[str, ...]:
    return tuple(text(f"{name}[{i}]", x) for i, x in enumerate(sequence(name, values)))


def _expect(name: str, value: Any, valid: bool, wanted: str) -> None:
    if not valid:
        raise UserError(f"{name} must be {wanted}, not {type(value).__name__}.")
