"""Requests to an AgentGym server, each sent once, and the handles of its games."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import httpx
import msgspec

from comap_jax.envs.starting import Defect
from comap_jax.errors import EnvFault
from comap_jax.openai_client import checked_url

T = TypeVar("T")

_QUOTED_CHARACTERS = 300


class Client:
    """Up to `workers` requests are under way at once. None is retried: a step may have landed.

    A reply that shows another protocol, such as a 404 or JSON of another form, is a `Defect`.
    """

    def __init__(self, url: str, workers: int, timeout: float) -> None:
        self.url = checked_url(url).rstrip("/")
        self.faults = 0
        self._http = httpx.Client(
            timeout=httpx.Timeout(timeout, pool=None),
            # The server may close an idle connection just as a step goes out on it.
            limits=httpx.Limits(max_connections=workers, max_keepalive_connections=0),
            trust_env=False,
            verify=not url.startswith("http:"),  # Certificates are slow to load.
        )
        self._lock = threading.Lock()

    def post(self, route: str, reply: type[T], **body: Any) -> T:
        return self._send("POST", route, reply, body, json=body)

    def get(self, route: str, reply: type[T], **query: Any) -> T:
        return self._send("GET", route, reply, query, params=query)

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, route: str, reply: type[T], sent: dict, **content: Any) -> T:
        request = f"{method} {self.url}{route} with {str(sent)[:_QUOTED_CHARACTERS]}"
        try:
            response = self._http.request(method, self.url + route, **content)
        except httpx.HTTPError as error:
            raise self._fault(f"{request} got no reply: {error!r}") from error
        said = f"HTTP {response.status_code}: {response.text[:_QUOTED_CHARACTERS]!r}"
        is_refused = 300 <= response.status_code < 500 and response.status_code not in (408, 429)
        try:
            value = msgspec.json.decode(response.text) if response.is_success else None
            if not response.is_success or (isinstance(value, dict) and "error" in value):
                kind = Defect if is_refused else EnvFault
                raise self._fault(f"{request} failed with {said}", kind)
            return msgspec.convert(value, reply)
        except msgspec.DecodeError as error:
            kind = Defect if isinstance(error, msgspec.ValidationError) else EnvFault
            raise self._fault(f"{request} got a strange reply ({error}), {said}", kind) from error

    def _fault(self, message: str, kind: type[EnvFault] = EnvFault) -> EnvFault:
        with self._lock:
            self.faults += 1
        return kind(message)


class Handles:
    """Lends each handle to one game after another, since it holds a JVM or a whole catalogue."""

    def __init__(self, create: Callable[[], int], delete: Callable[[int], object]) -> None:
        self.created = 0
        self._create, self._delete = create, delete
        self._idle: list[int] = []
        self._lent: set[int] = set()
        self._broken: set[int] = set()
        self._lock = threading.Lock()
        self._creating = threading.Lock()  # The servers number their handles with no lock.

    def lend(self, reset: Callable[[int], T]) -> T:
        """Returns `reset(handle)`. An idle handle that fails may have died: a new one is tried."""
        with self._lock:
            idle = self._idle.pop() if self._idle else None
            if idle is not None:
                self._lent.add(idle)
        if idle is not None:
            with contextlib.suppress(EnvFault):
                return self._reset(idle, reset)
        return self._reset(self._new(), reset)

    def give_back(self, handle: int, broken: bool = False) -> None:
        """A broken handle is never lent again: the server may still be at work on it."""
        with self._lock:
            self._lent.discard(handle)
            if broken:
                self._broken.add(handle)
            else:
                self._idle.append(handle)

    def close(self) -> None:
        """Deletes them all where that can be done. Many servers have no route for it."""
        with self._lock:
            handles = [*self._idle, *self._lent, *self._broken]
            self._idle, self._lent, self._broken = [], set(), set()
        for handle in handles:
            try:
                self._delete(handle)
            except EnvFault as fault:
                if isinstance(fault.__cause__, httpx.HTTPError):  # The rest would wait as long.
                    return

    def _new(self) -> int:
        with self._creating:
            handle = self._create()
        with self._lock:  # A server that is full, or was restarted, repeats its numbers.
            if handle in self._lent:
                raise EnvFault(f"POST /create returned the handle {handle}, which is in use.")
            self._idle = [other for other in self._idle if other != handle]
            self._broken.discard(handle)
            self._lent.add(handle)
            self.created += 1
        return handle

    def _reset(self, handle: int, reset: Callable[[int], T]) -> T:
        try:
            return reset(handle)
        except BaseException:
            self.give_back(handle, broken=True)
            raise
