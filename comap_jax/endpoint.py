"""An HTTP address that takes JSON, with bounds on each reply and with retries."""

import concurrent.futures
import contextlib
import email.utils
import ipaddress
import logging
import random
import threading
import time
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import httpx

from comap_jax.errors import EnvFault

MAX_BYTES = 8 * 2**20
MAX_RETRY_AFTER = 3600.0
FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_REDIRECTS = 5

T = TypeVar("T")


class Transient(EnvFault):
    """A failure that another try may not meet."""


class Unreachable(Transient):
    """The server is down or overloaded, whatever is asked of it."""


class Response(NamedTuple):
    """An HTTP reply whose body has been read in full, within the bounds on size and time."""

    status: int
    headers: httpx.Headers
    content: bytes


def unproxied(url: str) -> dict[str, None]:
    """Returns httpx's `mounts` for a server: one on this machine is reached with no proxy."""
    host = (urllib.parse.urlsplit(url).hostname or "").removesuffix(".")
    try:
        address = ipaddress.ip_address(host)
        local = address.is_loopback or address.is_unspecified  # Servers announce 0.0.0.0.
    except ValueError:
        local = f".{host}".endswith(".localhost")
    return dict.fromkeys(("http://", "https://", "all://") if local else ())


class Endpoint:
    """Each try has `timeout` seconds in all, and `MAX_BYTES`. Threads may share an endpoint."""

    def __init__(
        self, url: str, timeout: float, retries: int, headers: Mapping[str, str] | None = None
    ) -> None:
        self.url, self._timeout, self._retries = url, timeout, retries
        self._client = httpx.Client(
            headers={"Accept-Encoding": "identity", **(headers or {})},
            timeout=timeout,
            limits=httpx.Limits(max_connections=None),
            mounts=unproxied(url),
        )
        self._stopped = threading.Event()

    def post(self, body: Callable[[], Any], read: Callable[[Response], T]) -> T:
        """Sends `body()` and returns `read(response)`. It tries again after a `Transient`.

        Pauses double, unless the server's `Retry-After` says how long they are.
        """
        pause, retries = FIRST_PAUSE, self._retries
        while True:
            asked = None
            try:
                response = self._fetch(body())
                asked = _retry_after(response.headers)
                return read(response)
            except Transient as fault:
                if asked and asked > MAX_RETRY_AFTER:
                    raise EnvFault(f"{fault} It asks for a pause of {asked:.0f} s.") from None
                if retries <= 0 or self._pause(asked or pause * random.uniform(1, 1.25)):
                    raise
            pause, retries = min(2 * pause, _LONGEST_PAUSE), retries - 1

    def stop_retrying(self) -> None:
        """Ends the pauses, now and later. Requests that are open still get their replies."""
        self._stopped.set()

    def close(self) -> None:
        self.stop_retrying()
        self._client.close()

    def _pause(self, seconds: float) -> bool:
        """Returns whether it was ended early."""
        if seconds > 2 * _LONGEST_PAUSE:
            logging.getLogger(__name__).warning("%s asks for a pause of %d s.", self.url, seconds)
        return self._stopped.wait(seconds)

    def _fetch(self, body: Any) -> Response:
        """httpx only limits each silence, so a thread reads while this one watches the time."""
        request = self._client.build_request("POST", self.url, json=body)
        deadline = time.monotonic() + self._timeout
        result: concurrent.futures.Future[Response] = concurrent.futures.Future()

        def receive() -> None:
            try:
                result.set_result(self._receive(request, deadline))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=receive, daemon=True).start()
        # No error is chained: one may quote a header, and so the key.
        try:
            return result.result(self._timeout)
        except (TimeoutError, httpx.TimeoutException):
            raise Transient(f"{self.url} did not reply within {self._timeout} s.") from None
        except httpx.RequestError as error:
            raise Unreachable(f"{self.url} cannot be reached ({type(error).__name__}).") from None

    def _receive(self, request: httpx.Request, deadline: float) -> Response:
        for _ in range(1 + _REDIRECTS):  # If httpx followed them, it would read their bodies whole.
            with contextlib.closing(self._client.send(request, stream=True)) as response:
                if response.next_request:
                    request = response.next_request
                    continue
                content = bytearray()
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_BYTES:
                        raise Transient(f"{self.url} sent more than {MAX_BYTES // 2**20} MiB.")
                    if time.monotonic() > deadline:
                        raise TimeoutError
                return Response(response.status_code, response.headers, bytes(content))
        raise EnvFault(f"{self.url} redirects more than {_REDIRECTS} times.")


def _retry_after(headers: httpx.Headers) -> float | None:
    """The seconds to wait, which a server gives in milliseconds, in seconds or as a date."""
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        with contextlib.suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) > 0:
                return seconds
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(headers.get("retry-after", "")):
            return max(email.utils.mktime_tz(date) - time.time(), 0)
    return None
