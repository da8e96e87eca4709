"""Keeps a run's wall clock in its workdir, across resumes."""

import contextlib
import datetime
from collections.abc import Iterator

from comap_jax.errors import UserError
from comap_jax.storage.periodic import every
from comap_jax.training import hosts
from comap_jax.training.stopwatch import Stopwatch
from comap_jax.workdir import Workdir

SAVE_SECONDS = 10.0
"""A kill loses at most this much of the count."""


class RunClock:
    """A stopwatch that goes on from the stored times, from the monotonic time `began`."""

    def __init__(self, workdir: Workdir, began: float | None) -> None:
        self._workdir, stored = workdir, workdir.read_times()
        self.started = stored.started or datetime.datetime.now(datetime.UTC).isoformat()
        self.stopwatch = Stopwatch(stored.seconds, began)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Watches for compilation, and saves the times as it goes."""
        self._save()
        try:
            with self.stopwatch.compilation.watching(), every(SAVE_SECONDS, self._save):
                yield
        except BaseException:
            with contextlib.suppress(OSError, UserError):  # The first error is the one to tell.
                self._save()
            raise
        self._save()

    def _save(self) -> None:
        if hosts.is_primary():
            self._workdir.write_times(self.started, self.stopwatch.read())
