"""Where a run's time goes. Every second belongs to one stage and one activity."""

import contextlib
import threading
import time
from collections.abc import Iterator

import jax

COMPILATION, OTHER, START_UP = "compilation", "other", "start-up"
Seconds = dict[str, dict[str, float]]
"""By stage, and then by activity."""


class Compilation:
    """Adds up the time in which JAX traces, lowers or compiles."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._spans: list[tuple[float, float]] = []
        self._adding = threading.Lock()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        jax.monitoring.register_event_time_span_listener(self._add)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(self._add)

    def _add(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        """Spans come as they end, and nest, since tracing a function traces those that it calls."""
        if not event.startswith("/jax/core/compile/"):
            return
        with self._adding:
            covered = 0.0
            while self._spans and self._spans[-1][1] > start_time:
                start, end = self._spans.pop()
                start_time, end_time = min(start, start_time), max(end, end_time)
                covered += end - start
            self._spans.append((start_time, end_time))
            self.seconds += end_time - start_time - covered


class Stopwatch:
    """It adds to the `earlier` seconds, from the monotonic time `began` on."""

    def __init__(self, earlier: Seconds | None = None, began: float | None = None) -> None:
        self.compilation = Compilation()
        self._seconds = {stage: dict(spent) for stage, spent in (earlier or {}).items()}
        self._read_at, self._compiled = time.monotonic() if began is None else began, 0.0
        self._stage, self._activities = START_UP, [OTHER]
        self._reading = threading.RLock()

    def begin(self, stage: str) -> None:
        with self._reading:
            self._settle()
            self._stage = stage

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """An activity within another one is not counted in that one too."""
        with self._reading:
            self._settle()
            self._activities.append(activity)
        try:
            yield
        finally:
            with self._reading:
                self._settle()
                self._activities.pop()

    def read(self) -> Seconds:
        with self._reading:
            self._settle()
            return {stage: dict(spent) for stage, spent in self._seconds.items()}

    def _settle(self) -> None:
        """A compilation is known once it has ended, and is then taken from its activity."""
        now, compiled, activity = time.monotonic(), self.compilation.seconds, self._activities[-1]
        spent = self._seconds.setdefault(self._stage, {})
        spent[activity] = spent.get(activity, 0.0) + now - self._read_at
        if moved := min(compiled - self._compiled, spent[activity]):
            spent[activity] -= moved
            spent[COMPILATION] = spent.get(COMPILATION, 0.0) + moved
        self._read_at, self._compiled = now, compiled
