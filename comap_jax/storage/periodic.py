"""Upkeep in the background."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from comap_jax.errors import UserError


@contextlib.contextmanager
def every(seconds: float, task: Callable[[], None]) -> Iterator[None]:
    """Repeats `task` in a thread. An OSError waits for the next turn; a UserError ends them."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            try:
                task()
            except OSError as error:
                logging.getLogger(__name__).warning("Will try again: %s", error)
            except UserError:  # The lock is lost. The run's next write says so.
                return

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
