"""A run's settings as they may be shown to others: without passwords and keys."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from comap_jax.types import Record, flatten

HIDDEN = "(hidden)"
_SECRET = re.compile(r"key|token|secret|pass|pwd|auth|credential|cookie|header", re.IGNORECASE)
_USER, _QUERY = re.compile(r"(?<=://)[^/\s]*@"), re.compile(r"(://[^\s?#]*)[?#]\S*")
_DEEPEST = 16


def public_settings(manifest: Record) -> dict[str, Any]:
    """Returns the stored config by dotted key, less the sections of other methods."""
    values = dict(flatten(manifest["config"]))
    own = {key.partition(".")[0] for key, _ in flatten(manifest.get("plan", {}).get("keys", {}))}
    shown = {*own, "eval", "mesh"}
    return {
        key: _public(key, value, _DEEPEST)
        for key, value in values.items()
        if not own or key.partition(".")[0] in shown
    }


def _public(name: str, value: Any, depth: int) -> Any:
    """Hides the text under a name that suggests a secret, and an address's user and query."""
    if not isinstance(value, str | Mapping | list | tuple):
        return value
    if _SECRET.search(name) or not depth:
        return HIDDEN
    if isinstance(value, Mapping):
        return {key: _public(key, x, depth - 1) for key, x in value.items()}
    if not isinstance(value, str):
        return [_public(name, x, depth - 1) for x in value]
    if value.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(_public(name, json.loads(value), depth - 1), ensure_ascii=False)
        return HIDDEN
    return _QUERY.sub(r"\1", _USER.sub("", value))
