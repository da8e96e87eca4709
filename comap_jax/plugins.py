"""Finds a user's own environment or method, named as `module:attribute`."""

import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from comap_jax.errors import UserError, unknown

_PLUMBING = (os.path.dirname(__file__), contextlib.__file__, importlib.__file__, "<frozen")


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turns what a user's code raises into a `UserError`, with the line of theirs that ran last."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{failure}: {type(error).__name__}: {error}{place(error)}") from error


def place(error: BaseException) -> str:
    """The last line that ran in the user's file, however deep in a library the error began."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_PLUMBING)]
    lines = [frame.lineno for frame in theirs if frame.filename == theirs[0].filename]
    return f" ({theirs[0].filename}, line {lines[-1]})" if theirs else ""


def naming_key(values: Mapping[str, Any], section: str) -> str | None:
    """Returns the key by which a config's `env` or `method` names a module, if it does."""
    key = f"{section}.name"
    if section == "env" and values.get(key) in ("gym", None):
        key = "env.game"
        if str(values.get(key)).startswith(("gem:", "textarena:")):  # These are only looked up.
            return None
    return key if ":" in str(values.get(key)) else None


def home(name: str, code_dir: str | Path | None = None) -> str | None:
    """Returns `code_dir`, or else the current folder, if it holds the module of `name`."""
    *packages, module = name.partition(":")[0].split(".")
    importlib.invalidate_caches()
    for folder in code_dir or ".", ".":
        path = Path(folder).expanduser().resolve()
        spec = PathFinder.find_spec(module, [str(path.joinpath(*packages))])
        if spec and spec.origin:  # A mere folder of that name has none.
            return str(path)
    return None


def load(name: str, code_dir: str | Path | None, section: str) -> Callable[..., Any]:
    """Imports a factory or a class. `section` is the config's section that names it."""
    module_name, _, attribute = name.partition(":")
    parts = [*module_name.split("."), attribute]
    if not all(map(str.isidentifier, parts)) or module_name.endswith(".py"):
        raise UserError(
            f"{name!r} is not of the form module:factory. For `make` in games/maze.py, write "
            f"games.maze:make, or write maze:make and set {section}.code_dir to games."
        )
    if folder := home(name, code_dir):  # It stays, for whatever their code imports later.
        sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # It is there, and something that it imports is not.
        raise UserError(
            f"There is no module {module_name} in {code_dir or Path.cwd()}, and none is "
            f"installed. Set {section}.code_dir to the folder that holds it."
        ) from error
    origin = getattr(module, "__file__", None) or module_name
    if folder and not Path(origin).is_relative_to(folder):
        raise UserError(f"Rename {module_name} in {folder}: that name is taken by {origin}.")
    if not callable(factory := getattr(module, attribute, None)):
        choices = [key for key, value in vars(module).items() if callable(value)]
        raise unknown(f"factory of {origin},", attribute, choices)
    return factory
