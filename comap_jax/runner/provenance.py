"""Which code a run is made by, and when its command began."""

import contextlib
import functools
import importlib.metadata
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import comap_jax

_launches: list[float] = []


@contextlib.contextmanager
def command() -> Iterator[None]:
    """Spans one command. A notebook runs several in one process, with pauses between them."""
    _launches[:] = [time.monotonic()]
    try:
        yield
    finally:
        _launches.clear()


def began() -> float:
    """Returns the monotonic time now. A command's first run also counts the imports before it."""
    return _launches.pop() if _launches else time.monotonic()


@functools.cache
def commit() -> str | None:
    """Returns that of the checkout, or of the repository that pip installed from, if any."""
    root = Path(comap_jax.__file__).parents[1]
    if not (root / ".git").exists():
        source = importlib.metadata.distribution("comap_jax").read_text("direct_url.json")
        return json.loads(source or "{}").get("vcs_info", {}).get("commit_id")

    def git(*arguments: str) -> str:
        command = "git", "--no-optional-locks", "-C", str(root), *arguments
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    with contextlib.suppress(OSError, subprocess.CalledProcessError):  # Git may be missing.
        return git("rev-parse", "HEAD") + ", with changes" * bool(git("status", "-s", "-uno"))
    return None
