"""What a trial reads off the machine: time spent compiling, and peak memory."""

import contextlib
import resource
import sys
from collections.abc import Iterator
from typing import NamedTuple

import jax


class Memory(NamedTuple):
    """In bytes. `limit` is None where `peak` is the whole process's, not a device's."""

    peak: int
    limit: int | None


def peak_memory() -> Memory:
    """Of this host's fullest device. A CPU keeps no such figures."""
    if stats := [s for device in jax.local_devices() if (s := device.memory_stats())]:
        fullest = max(stats, key=lambda s: s["peak_bytes_in_use"])
        return Memory(fullest["peak_bytes_in_use"], fullest["bytes_limit"])
    unit = 1 if sys.platform == "darwin" else 1024
    return Memory(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, None)


class Compilation:
    """Adds up the time in which JAX traces, lowers or compiles."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        jax.monitoring.register_event_time_span_listener(self._add)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(self._add)

    @property
    def seconds(self) -> float:
        """Spans nest, since tracing one function traces those that it calls."""
        total = reached = 0.0
        for start, end in sorted(self._spans):
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return total

    def _add(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            self._spans.append((start_time, end_time))
