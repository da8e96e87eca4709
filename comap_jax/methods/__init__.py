"""The built-in methods: one file or folder for each paper, named as `method.name` is."""

import importlib
import inspect
import pkgutil
from typing import cast

from comap_jax import plugins
from comap_jax.core import Method
from comap_jax.errors import UserError, unknown
from comap_jax.schema import SharedConfig


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name: str, code_dir: str | None = None) -> type[Method]:
    """Returns a built-in method's class, or a user's own by `module:Class`."""
    if ":" not in name:
        if name not in names():
            raise unknown("method", name, [*names(), "module:Class"])
        classes = inspect.getmembers(importlib.import_module(f"{__name__}.{name}"), inspect.isclass)
        found = next(each for title, each in classes if title.lower() == name.replace("_", ""))
        return cast(type[Method], found)
    with plugins.explained(f"Cannot import {name.partition(':')[0]}"):
        method = plugins.load(name, code_dir, "method")
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UserError(f"{name} is not a subclass of comap_jax.core.Method.")
    if inspect.isabstract(method):
        raise UserError(f"{name} must define {', '.join(sorted(method.__abstractmethods__))}.")
    for section, kind in method.all_sections():
        with plugins.explained(f"The section {section!r} of {name} needs a default for each key"):
            defaults = kind()
        if not isinstance(defaults, type(getattr(SharedConfig(), section, defaults))):
            raise UserError(
                f"{name} cannot call a section {section!r}: all methods share that one."
            )
    return method
