"""Schedules programs that arrive at any time, from any thread, onto one engine."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from comap_jax.errors import UserError
from comap_jax.inference.engine import Engine
from comap_jax.inference.requests import Generate, Program, T


@dataclasses.dataclass
class _Call:
    program: Program[Any]
    next_seed: Callable[[], int]
    future: Future[Any] = dataclasses.field(default_factory=Future)


class Service:
    """An engine that stays open between calls. Its thread lives only while there is work.

    Programs may only `Generate`. One that arrives joins the next batch, in the slot that has been
    free for longest, so that the others still hold prefixes to copy.
    """

    def __init__(self, new_engine: Callable[[], Engine]) -> None:
        self._new_engine = new_engine
        self._lock, self._closed = threading.Lock(), False
        self._waiting: collections.deque[_Call] = collections.deque()
        self._thread: threading.Thread | None = None
        self._open()

    def submit(
        self, programs: Iterable[Program[T]], next_seed: Callable[[], int] = lambda: 0
    ) -> list[Future[T]]:
        """Queues programs together. One whose future is cancelled stops at its next request."""
        calls = [_Call(program, next_seed) for program in programs]
        with self._lock:
            if self._closed:
                raise UserError("The model has been closed. Load it again.")
            wanted = (call for call in self._waiting if not call.future.cancelled())
            self._waiting = collections.deque([*wanted, *calls])
            if not self._thread:
                self._thread = threading.Thread(target=self._work, name="comap_jax engine")
                self._thread.start()
        return [call.future for call in calls]

    def run(self, programs: Iterable[Program[T]]) -> list[T]:
        """Returns the results in order. A failure or an interruption cancels the rest."""
        futures = self.submit(programs)
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Waits for the programs that were submitted, and frees the caches."""
        with self._lock:
            self._closed, thread = True, self._thread
        if thread:
            thread.join()
        vars(self).pop("_engine", None)

    def _open(self) -> None:
        self._engine = self._new_engine()
        self._free = collections.deque(range(self._engine.capacity.slots))
        self._running: dict[int, _Call] = {}

    def _work(self) -> None:
        while True:
            with self._lock:
                if not (self._waiting or self._running):
                    self._thread = None
                    return
                count = min(len(self._waiting), len(self._free))
                admitted = [self._waiting.popleft() for _ in range(count)]
            for call in admitted:
                self._running[slot := self._free.popleft()] = call
                self._resume(slot, None)
            try:
                replies = self._engine.advance() if self._running else []
            except Exception as error:  # The caches were donated to the step that failed.
                for slot in list(self._running):
                    self._end(slot, Future.set_exception, error)
                self._open()
                continue
            for slot, reply in replies:
                self._resume(slot, reply)

    def _resume(self, slot: int, answer: Any) -> None:
        call = self._running[slot]
        if call.future.cancelled():
            return self._end(slot, Future.set_result, None)
        try:
            if not isinstance(request := call.program.send(answer), Generate):
                raise PermissionError(f"There is no game here to {type(request).__name__}.")
            self._engine.submit(slot, request, call.next_seed())
        except StopIteration as end:
            self._end(slot, Future.set_result, end.value)
        except BaseException as error:
            self._end(slot, Future.set_exception, error)

    def _end(self, slot: int, settle: Callable[[Future[Any], Any], None], value: Any) -> None:
        call = self._running.pop(slot)
        self._free.append(slot)
        with contextlib.suppress(InvalidStateError):  # It was cancelled.
            settle(call.future, value)
