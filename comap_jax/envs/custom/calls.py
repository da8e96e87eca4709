"""Calls a user's code within a time limit, and says plainly how it failed."""

from collections.abc import Callable
from typing import TypeVar

from comap_jax.envs.custom import deadline
from comap_jax.errors import EnvFault, UserError, is_bad_path
from comap_jax.plugins import place

T = TypeVar("T")


def guarded(what: str, kind: type[Exception], seconds: float, call: Callable[[], T]) -> T:
    """Returns `call()`. A hang or an outage raises `EnvFault`, and any other error `kind`."""
    try:
        return deadline.within(seconds, call)
    except (UserError, EnvFault):
        raise
    except (Exception, SystemExit) as error:
        kind = EnvFault if _is_outage(error) else kind
        raise kind(f"{what}: {type(error).__name__}: {error}{place(error)}") from error


def _is_outage(error: BaseException) -> bool:
    """Whether a machine, network or server failed. Clients wrap that in errors of their own."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        # As requests and httpx, and then urllib and aiohttp, give an HTTP status.
        status = getattr(getattr(link, "response", None), "status_code", None)
        if isinstance(status := status or getattr(link, "status", None), int):
            return status >= 500 or status in (408, 429)
        link = link.__cause__ or link.__context__
    return any(isinstance(link, OSError) and not is_bad_path(link) for link in chain)
