"""SIGTERM and Ctrl-C, on any one host, stop all hosts at the same point."""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Iterator

import jax

from comap_jax.errors import Stopped
from comap_jax.training import hosts

_SIGNALS = signal.SIGINT, signal.SIGTERM
_received: list[int] = []


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Meanwhile a signal only asks for a stop. A second one ends the process at once."""

    def note(number: int, _: object) -> None:
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        _received.append(number)
        hosts.post("stop", str(number).encode())
        os.write(2, b"\nSaving, then stopping. A second signal quits at once.\n")

    jax.devices()  # First, since libtpu installs a SIGTERM handler of its own as it starts.
    may_listen = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in _SIGNALS if may_listen}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in before.items():
            signal.signal(number, handler)


def asked() -> int:
    """The signal that any host has received, or 0. It waits for no other host."""
    return _received[0] if _received else int(hosts.look_up("stop") or 0)


def agree(wish: bool = False) -> tuple[int, bool]:
    """Waits for all hosts. Returns the signal that any has had, and whether any has the wish."""
    own = json.dumps([max(_received, default=0), wish]).encode()
    signals, wishes = zip(*map(json.loads, hosts.gather(own)), strict=True)
    return max(signals), any(wishes)


def stop_if_asked() -> None:
    """A point at which nothing is unsaved: all hosts wait here, and stop here if one was asked."""
    if number := agree()[0]:
        raise Stopped(number)
