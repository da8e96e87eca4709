"""Files on a local disk or in a Cloud Storage bucket.

Every failure is an OSError. `errors.is_bad_path` tells a user's mistake from an outage.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from etils import epath

from comap_jax.errors import UserError
from comap_jax.storage import gcs

Location: TypeAlias = Path | epath.Path
"""A local path is always a `pathlib.Path`, and a `gs://` path never is."""

_guards: list[tuple[Location, Callable[[], None]]] = []


def locate(text: str | os.PathLike[str]) -> Location:
    text = os.fspath(text)
    if text.startswith(gcs.SCHEME):
        return gcs.locate(text)
    if re.match(r"\w+://|gs:/", text):
        raise UserError(f"{text} is neither a local path nor gs://BUCKET/FOLDER.")
    return Path(text).expanduser()


def absolute(path: Location) -> Location:
    """Returns the path in the form that Orbax takes."""
    return path.absolute() if isinstance(path, Path) else path


def exists(path: Location) -> bool:
    """Like `path.exists()`, but it fails with nothing other than OSError."""
    return path.exists() if isinstance(path, Path) else gcs.exists(path)


def read(path: Location) -> bytes:
    """Like `path.read_bytes()`, but it fails with nothing other than OSError."""
    return path.read_bytes() if isinstance(path, Path) else gcs.read(path)


def read_at_most(path: Location, limit: int) -> bytes:
    """Refuses a file of more than `limit` bytes: before reading it, if it is on a disk."""
    size = path.stat().st_size if isinstance(path, Path) else 0
    if size > limit or len(data := read(path)) > limit:
        words = f"{limit // 2**20} MiB" if limit % 2**30 else f"{limit // 2**30} GiB"
        raise UserError(f"{path} is larger than the limit of {words}.")
    return data


def replace(path: Location, data: bytes) -> None:
    """Writes the file whole or not at all, and makes its parents. One writer for each file."""
    check_writable(path)
    if not isinstance(path, Path):
        gcs.write(path, data)
        return
    partial = path.with_name(f".{path.name}.partial")  # What a kill leaves, the next write takes.
    with naming(path):
        made = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        for entry in path, *made:
            sync(entry.parent)


def remove(folder: Location) -> None:
    """Removes the folder with all that it holds, if it is there."""
    check_writable(folder)
    if not isinstance(folder, Path):
        gcs.remove(folder)
    elif folder.exists():
        shutil.rmtree(folder)


def sync(path: Path) -> None:
    """Waits until a file's contents, or a folder's names, would outlast a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts `path` into an OSError: that of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def guarded(folder: Location, check: Callable[[], None]) -> Iterator[None]:
    """Meanwhile `check` is called before each change below `folder`, and may refuse by raising."""
    _guards.append((folder, check))
    try:
        yield
    finally:
        _guards.remove((folder, check))


def check_writable(path: Location) -> None:
    """Raises if this process has lost its lock on `path`. Call it before a library writes."""
    for folder, check in tuple(_guards):
        if path.parts[: len(folder.parts)] == folder.parts:
            check()
