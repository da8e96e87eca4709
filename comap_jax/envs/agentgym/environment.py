"""The `agentgym` environment: checks its options, and chooses the server's dialect."""

import importlib
from typing import Annotated

import msgspec

from comap_jax.envs.agentgym.served import Served, Splits
from comap_jax.errors import UserError, unknown

_GAMES = {
    "alfworld": "ServedAlfworld",
    "scienceworld": "ServedScienceWorld",
    "webshop": "ServedWebShop",
}
"""The class in each game's module. They are imported on demand, since WebShop needs an extra."""


class _Options(msgspec.Struct):
    url: str
    game: str
    workers: Annotated[int, msgspec.Meta(ge=1)] | None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)]
    splits: dict[str, set[Annotated[int, msgspec.Meta(ge=0)]]] | None
    max_steps: Annotated[int, msgspec.Meta(ge=1)] | None


def connect(
    url: str | None = None,
    game: str | None = None,
    workers: int | None = None,
    timeout: float = 300.0,
    splits: Splits | None = None,
    scheme: str | None = None,
    max_steps: int | None = None,
) -> Served:
    """Sends nothing yet. `splits` gives lists of the server's indices, in place of the usual."""
    if not url or not game:
        raise UserError(
            "agentgym needs env.url, the address of your server, and env.game, which is what it "
            f"plays: {', '.join(_GAMES)}."
        )
    given = {"url": url, "game": game, "workers": workers, "timeout": timeout, "splits": splits}
    try:
        indices = msgspec.convert(given | {"max_steps": max_steps}, _Options).splits or {}
    except msgspec.ValidationError as error:
        raise UserError(f"An option of agentgym is wrong: {error}") from error
    if game not in _GAMES:
        raise unknown("AgentGym game", game, _GAMES)
    served = getattr(importlib.import_module(f"{__package__}.{game}"), _GAMES[game])
    ordered = {split: sorted(indices[split]) for split in indices}
    return served(url, workers, timeout, ordered, scheme, max_steps)
