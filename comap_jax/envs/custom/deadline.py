"""Gives up on a user's code that hangs."""

import concurrent.futures
import queue
import signal
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
SECONDS = 600.0
_this_thread = threading.local()


class _Alarm(BaseException):
    """Not an `Exception`, which a loop of retries would swallow."""


def within(seconds: float, function: Callable[..., T], *arguments: Any) -> T:
    """Returns what `function` does, or raises `TimeoutError`.

    A game may hold things that belong to one thread. So the main thread's calls stay on it, and
    any other's all go to the same helper.
    """
    is_main = threading.current_thread() is threading.main_thread()
    try:
        return (_interrupting if is_main else _abandoning)(seconds, lambda: function(*arguments))
    except _Alarm as alarm:
        error = TimeoutError(f"no answer in {seconds:g} seconds (env.timeout)")
        raise error.with_traceback(alarm.__traceback__) from None


def _interrupting(seconds: float, call: Callable[[], T]) -> T:
    def ring(*_: object) -> None:
        raise _Alarm

    handler = signal.signal(signal.SIGALRM, ring)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        return call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)


def _abandoning(seconds: float, call: Callable[[], T]) -> T:
    """A thread cannot be stopped, so a helper that hangs is left behind and replaced."""
    if not hasattr(_this_thread, "helper"):
        _this_thread.helper = _Helper()
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    _this_thread.helper.calls.put((call, future))
    if not concurrent.futures.wait([future], seconds).done:
        del _this_thread.helper
        raise _Alarm
    return future.result()


class _Helper:
    """Makes all of one thread's calls. Its daemon, unlike a pool's thread, lets the process end."""

    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[self.calls], daemon=True).start()
        weakref.finalize(self, self.calls.put, None)


def _serve(calls: queue.SimpleQueue[Any]) -> None:
    for call, future in iter(calls.get, None):
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
