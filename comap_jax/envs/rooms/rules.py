"""What differs between the games that the engine plays: their wording and their appliances."""

import dataclasses
from collections.abc import Iterable, Mapping


@dataclasses.dataclass(frozen=True)
class Wording:
    """A game's replies, as format strings. The comments name the fields that each may use."""

    opening: str  # items, task
    rejection: str
    help: str | None  # None where `help` is not a command

    facing_nothing: str
    facing: str  # receptacles, items
    surface: str  # receptacle, items
    interior: str  # receptacle, items
    closed: str  # receptacle
    carrying: str  # items
    empty_handed: str
    descriptions: tuple[tuple[frozenset[str], str], ...]  # object, items
    """For `examine`: the first text whose traits and marks the object has. The last needs none."""

    go: str  # spot, receptacle, view
    open: str  # receptacle, view
    close: str  # receptacle
    take: str  # object, receptacle
    put: str  # object, receptacle
    treat: Mapping[str, str]  # by verb: object, receptacle
    use: str  # object
    slice: str  # object, knife

    article: str
    separator: str
    last_separator: str
    nothing: str

    def join(self, phrases: Iterable[str]) -> str:
        """Writes a list."""
        *first, last = list(phrases) or [self.nothing]
        return self.separator.join(first) + self.last_separator + last if first else last

    def items(self, names: Iterable[str]) -> str:
        """Writes a list with an article before each name."""
        return self.join([self.article + name for name in names])


@dataclasses.dataclass(frozen=True)
class Rules:
    """One variant of the game."""

    wording: Wording
    put: tuple[str, str]
    """The verb and the preposition of the command that puts an object down."""
    tools: Mapping[str, tuple[str, ...]]
    """The kinds of receptacle that clean, heat and cool, and of object that slice, by verb."""
