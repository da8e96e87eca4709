"""A file that grows. A bucket has no append, so there it is uploaded whole from time to time."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from comap_jax import storage
from comap_jax.storage import Location
from comap_jax.storage.periodic import every

UPLOAD_SECONDS = 10.0
PAUSE_SECONDS = 1.0
"""Cloud Storage takes one write a second to an object."""


class FileLog:
    """A growing file on a local disk, appended to in place and synced on a flush."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""

    def append(self, data: bytes) -> None:
        with storage.naming(self._path), self._path.open("ab") as file:
            file.write(data)

    def replace(self, data: bytes) -> None:
        storage.replace(self._path, data)

    def flush(self) -> None:
        if self._path.exists():
            with storage.naming(self._path):
                storage.sync(self._path)

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class BucketLog:
    """A growing object in a bucket, appended to in memory and uploaded whole on a flush."""

    def __init__(self, path: Location) -> None:
        self._path = path
        self._contents: bytearray | None = None  # The writer's copy, from its first change on.
        self._stored = 0
        self._uploading = threading.RLock()
        self._uploaded = -math.inf

    def read(self) -> bytes:
        if self._contents is not None:
            return bytes(self._contents)
        try:
            return storage.read(self._path)
        except FileNotFoundError:
            return b""

    def append(self, data: bytes) -> None:
        storage.check_writable(self._path)
        if self._contents is None:
            stored = self.read()
            self._stored, self._contents = len(stored), bytearray(stored)
        self._contents += data

    def replace(self, data: bytes) -> None:
        with self._uploading:
            self._upload(data)
            self._contents = bytearray(data)

    def flush(self) -> None:
        with self._uploading:
            if self._contents is not None and len(self._contents) > self._stored:
                self._upload(bytes(self._contents))

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Flushes from time to time, and at the end. After it, others may change the object."""
        try:
            with every(UPLOAD_SECONDS, self.flush):
                yield
        finally:
            try:
                self.flush()
            finally:
                self._contents = None

    def _upload(self, data: bytes) -> None:
        time.sleep(max(self._uploaded + PAUSE_SECONDS - time.monotonic(), 0))
        storage.replace(self._path, data)
        self._stored, self._uploaded = len(data), time.monotonic()


def append_log(path: Location) -> FileLog | BucketLog:
    return FileLog(path) if isinstance(path, Path) else BucketLog(path)
