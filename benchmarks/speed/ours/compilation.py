"""Times JAX's compiler, so that it is reported apart and is known to be idle in the repeats."""

from collections.abc import Callable
from typing import TypeVar

import jax

from benchmarks.speed.protocol import timed

T = TypeVar("T")
_seconds: list[float] = []


def _record(event: str, seconds: float, **_: object) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        _seconds.append(seconds)


jax.monitoring.register_event_duration_secs_listener(_record)


def compile_seconds() -> float:
    """In XLA, since this module was imported. Tracing is not among them."""
    return sum(_seconds)


def steady(work: Callable[[], T]) -> tuple[T, float]:
    """`timed`, for work that must compile nothing."""
    before, result = len(_seconds), timed(work)
    if len(_seconds) > before:
        raise RuntimeError("A step was compiled after the warm-up.")
    return result
