"""Finds a user's module, and calls its factory."""

import inspect
from pathlib import Path
from typing import Any

from comap_jax import plugins
from comap_jax.envs.base import Environment
from comap_jax.envs.custom import deadline
from comap_jax.envs.custom.calls import guarded
from comap_jax.envs.custom.environment import Custom
from comap_jax.errors import UserError, unknown


def load(name: str, code_dir: str | Path | None = None, **options: Any) -> Environment:
    """Calls `module:factory` with `options`. The module is in `code_dir`, here, or installed.

    `timeout` bounds each call of their code. A factory that takes it gets it too, and its
    environment twice as long, so that its own handling comes first.
    """
    timeout = options.get("timeout") or deadline.SECONDS
    what = f"Cannot import {name.partition(':')[0]}"
    factory = guarded(what, UserError, timeout, lambda: plugins.load(name, code_dir, "env"))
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
