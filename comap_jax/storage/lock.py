"""Keeps a second process out of a workdir: a file lock on a disk, a lease in a bucket."""

import contextlib
import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
from etils import epath

from comap_jax import storage
from comap_jax.errors import UserError, explained
from comap_jax.storage import gcs
from comap_jax.storage.periodic import every

FORMAT_VERSION = 1
LEASE_SECONDS = 30.0
"""A lease that is watched for this long, and is not renewed, is taken over."""
_RENEWALS = 10  # In that time.
_LOCK = ".lock"


@contextlib.contextmanager
def lock(folder: storage.Location) -> Iterator[None]:
    """Holds the folder. The lock of a process that was killed is no obstacle."""
    with contextlib.ExitStack() as stack:
        with explained(f"Cannot write to {folder}"):
            hold = _locked(folder) if isinstance(folder, Path) else _leased(folder)
            try:
                stack.enter_context(hold)
            except filelock.Timeout as error:
                raise _in_use(folder) from error
        yield


def _in_use(folder: storage.Location) -> UserError:
    return UserError(f"Another process is using {folder}.")


def _locked(folder: Path) -> filelock.BaseFileLock:
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / _LOCK, blocking=False)


@contextlib.contextmanager
def _leased(folder: epath.Path) -> Iterator[None]:
    lease = _Lease(folder)
    lease.take()
    try:
        with every(LEASE_SECONDS / _RENEWALS, lease.renew), storage.guarded(folder, lease.check):
            yield
    finally:
        lease.release()


class _Seen(NamedTuple):
    generation: int = 0
    holder: str | None = None
    seconds: float = 0.0


class _Lease:
    """An object that names its holder. A write succeeds only on the generation that was read.

    Each process times spans on its own clock, and no time of day is stored.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self._path, self._name = folder, folder / _LOCK, uuid.uuid4().hex
        self._renewing = threading.Lock()
        self._renewed = time.monotonic(), time.time()
        self._lost = False

    def take(self) -> None:
        seen = self._read()
        if seen.holder:
            seen = self._outwait(seen)
        # gcsfs repeats a write whose answer was lost, and the repeat is refused: so look again.
        if not self._write(self._name, seen) and self._read().holder != self._name:
            raise _in_use(self._folder)

    def renew(self) -> None:
        with self._renewing:
            while not self._lost:
                seen = self._read()
                self._lost = seen.holder != self._name
                if not self._lost and self._write(self._name, seen):
                    return
        self.check()

    def check(self) -> None:
        """Returns only if nobody can take over for another half of the lease."""
        if self._lost:
            raise UserError(f"Another process took over {self._folder}, so this one has stopped.")
        # The monotonic clock stands still while a machine sleeps.
        age = max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1])
        if age > LEASE_SECONDS / 2:
            self.renew()

    def release(self) -> None:
        with contextlib.suppress(OSError):  # Then it lapses.
            if (seen := self._read()).holder == self._name:
                self._write(None, seen)

    def _outwait(self, seen: _Seen) -> _Seen:
        """Returns once the lease has lapsed or was released, and refuses if it is renewed."""
        logging.getLogger(__name__).warning(
            "%s is locked. Watching for up to %g s whether that run is alive.",
            self._folder,
            seen.seconds,
        )
        deadline = time.monotonic() + seen.seconds
        while time.monotonic() < deadline:
            time.sleep(seen.seconds / _RENEWALS / 3)
            if not (now := self._read()).holder:
                return now
            if now != seen:
                raise _in_use(self._folder)
        return seen

    def _read(self) -> _Seen:
        """The generation is read first: if the contents are newer, a write on it fails."""
        if not (generation := gcs.generation(self._path)):
            return _Seen()
        data = gcs.read(self._path)
        if not data:  # The file lock of a local run that was copied here.
            return _Seen(generation)
        try:
            record = json.loads(data)
            if record["format_version"] != FORMAT_VERSION:
                raise ValueError(f"format version {record['format_version']!r}")
            return _Seen(generation, record["holder"], float(record["seconds"]))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self._path} is no lease that this release reads: {error!r}. "
                "Delete it if no run is using the folder."
            ) from error

    def _write(self, holder: str | None, seen: _Seen) -> bool:
        record = {"format_version": FORMAT_VERSION, "holder": holder, "seconds": LEASE_SECONDS}
        sent = time.monotonic(), time.time()
        if done := gcs.write_if_unchanged(self._path, json.dumps(record).encode(), seen.generation):
            self._renewed = sent
        return done
