"""Finds the function that makes a game, from `env.game`."""

import functools
import importlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from comap_jax import plugins
from comap_jax.errors import UserError, shortened, unknown

FORMS = "gem:ID, textarena:ID, a Gymnasium id, or module:factory"
_INSTALLS = {
    "gymnasium": "gymnasium",
    "textarena": "textarena",
    "gem": "--no-deps gem-llm && pip install reasoning-gym==0.1.23",  # Its pins clash with ours.
}
_GEM_OFFLINE = "game:", "rg:"
_HOSTED = "GuessWho", "TwentyQuestions"


def maker(game: str, code_dir: str | Path | None) -> Callable[..., Any]:
    library, _, name = game.partition(":")
    if library == "gem":
        if not name.startswith(_GEM_OFFLINE):
            raise UserError(
                f"Only GEM's game: and rg: ids can be named, not {name!r}. The others download "
                "data or run the agent's code. To accept that, make one in a module:factory."
            )
        return _registered("gem", name)
    if library == "textarena":
        if name.startswith(_HOSTED):
            raise UserError(f"{name} sends its questions to a hosted model, so it is refused.")
        return _registered("textarena", f"{name.removesuffix('-raw')}-raw")
    if name.isidentifier():
        return plugins.load(game, code_dir, "env")
    if name and (folder := plugins.home(game, code_dir)):
        sys.path.insert(0, folder)
    return functools.partial(_library("gymnasium").make, game)


def _registered(library: str, name: str) -> Callable[..., Any]:
    make, known = _library(library).make, sys.modules[f"{library}.envs.registration"].ENV_REGISTRY
    if name not in known:
        raise UserError(shortened(str(unknown(f"{library} game", name, known)), 400))
    return functools.partial(make, name)


def _library(name: str) -> ModuleType:
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(f"{error}. For this game, run: pip install {_INSTALLS[name]}") from error
    finally:  # Importing GEM turns on the logs of every library.
        root.setLevel(level)
        root.handlers[:] = handlers
