"""What the two forms of a record, episodes and conversations, have in common."""

from typing import Any

import msgspec

from comap_jax.data.episodes import read_flag
from comap_jax.errors import shortened


class BadRecord(Exception):
    """Says what is wrong with one record. The others are still read."""


class Move(msgspec.Struct):
    """A step as a record gives it."""

    action: str
    observation: str | None = None
    thought: str | None = None
    random: bool | None = None


class Weighted(msgspec.Struct, kw_only=True):
    """The keys by which other trainers mask a step or a message."""

    loss: Any = None
    weight: float | None = None

    def is_imitated(self) -> bool:
        return read_flag("loss", self.loss) is not False and self.weight != 0


def excerpt(text: str, length: int = 160) -> str:
    """Quotes a text for a message. A long one keeps both ends."""
    return repr(shortened(text, length))
