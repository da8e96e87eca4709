"""The built-in methods: one file or folder for each paper, named as `method.name` is."""

import importlib
import inspect
import pkgutil
from typing import cast

import msgspec

from comap_jax import plugins
from comap_jax.core import Config, Method, Section
from comap_jax.errors import UserError, unknown
from comap_jax.schema import keys_of

_STORABLE = str | int | float | bool | list | None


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
    with plugins.explained(f"The sections of {name} must be a dict of `Section` classes"):
        for section, kind in method.all_sections():
            _check_section(f"The section {section!r} of {name}", section, kind)
    return method


def _check_section(title: str, name: str, kind: type[Section]) -> None:
    if not issubclass(kind, Section):
        raise UserError(f"{title} is not a subclass of comap_jax.core.Section.")
    with plugins.explained(f"{title} needs a default for each key"):
        defaults = kind()
    for key, (annotation, default) in keys_of(defaults, f"{name}.").items():
        with plugins.explained(f"{title} has a bad default for {key}"):
            msgspec.convert(msgspec.convert(default, annotation), _STORABLE)
    if not (name.isidentifier() and isinstance(defaults, type(getattr(Config(), name, defaults)))):
        raise UserError(f"{title} needs another name: that one is taken, or is not one word.")
    for key, value in vars(kind).items():
        if not (key.startswith("_") or hasattr(value, "__get__")):  # Fields are descriptors.
            raise UserError(f"{title} must give {key} a type, as in `{key}: int = 1`.")
