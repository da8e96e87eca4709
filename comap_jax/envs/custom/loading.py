"""Finds a user's module, and calls its factory."""

import importlib
import inspect
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from comap_jax.envs.base import Environment
from comap_jax.envs.custom import deadline
from comap_jax.envs.custom.calls import guarded
from comap_jax.envs.custom.environment import Custom
from comap_jax.errors import UserError, unknown


def load(name: str, code_dir: str | Path | None = None, **options: Any) -> Environment:
    """Calls `module:factory` with `options`. The module is in its `home`, or else installed.

    `timeout` bounds each call of their code. A factory that takes it gets it too, and its
    environment twice as long, so that its own handling comes first.
    """
    timeout = options.get("timeout") or deadline.SECONDS
    what = f"Cannot import {name.partition(':')[0]}"
    factory = guarded(what, UserError, timeout, lambda: _factory(name, code_dir))
    what = f"{name} failed"
    parameters = guarded(what, UserError, timeout, lambda: inspect.signature(factory).parameters)
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    if takes_any or "timeout" in parameters:
        timeout *= 2
    else:
        options.pop("timeout", None)
    if not takes_any and (strange := options.keys() - parameters):
        raise unknown(f"{name} option", min(strange), parameters or ["(it takes none)"])
    return Custom(name, guarded(what, UserError, timeout, lambda: factory(**options)), timeout)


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


def _factory(name: str, code_dir: str | Path | None) -> Callable[..., Any]:
    module_name, _, attribute = name.partition(":")
    parts = [*module_name.split("."), attribute]
    if not all(map(str.isidentifier, parts)) or module_name.endswith(".py"):
        raise UserError(
            f"{name!r} is not of the form module:factory. For `make` in games/maze.py, write "
            "games.maze:make, or write maze:make and set env.code_dir to games."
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
            "installed. Set env.code_dir to the folder that holds it."
        ) from error
    origin = getattr(module, "__file__", None) or module_name
    if folder and not Path(origin).is_relative_to(folder):
        raise UserError(f"Rename {module_name} in {folder}: that name is taken by {origin}.")
    if not callable(factory := getattr(module, attribute, None)):
        choices = [key for key, value in vars(module).items() if callable(value)]
        raise unknown(f"factory of {origin},", attribute, choices)
    return factory
