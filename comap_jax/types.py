"""Type aliases that every layer uses, and the two forms of a config's values."""

from collections.abc import Iterator, Mapping
from typing import Any

Params = dict[str, Any]
"""A model's weights, as Flax's collections of arrays."""
RoleParams = dict[str, Params]
"""Weights by role, such as `policy` and `world_model`."""
Record = dict[str, Any]
"""A JSON object."""


class Flag(str):
    """A value as it was typed on a command line. Its key's type says how to read it."""


def flatten(nested: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of nested mappings with its dotted key. Lists become tuples."""
    for name, value in nested.items():
        if hasattr(value, "items"):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, tuple(value) if isinstance(value, list) else value


def nest(values: Mapping[str, Any]) -> Record:
    """Turns dotted keys into nested dicts."""
    nested: Record = {}
    for name, value in values.items():
        *sections, last = name.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[last] = value
    return nested
