"""A room as it is when a game starts, and what must be achieved in it.

Objects and receptacles are known by the names that the player sees, such as `mug 2`.
"""

import dataclasses
import enum
from collections.abc import Mapping
from typing import NamedTuple


class TaskType(enum.StrEnum):
    """The six kinds of task. Those that treat an object have their verb as their value."""

    PLACE = "place"
    PLACE_TWO = "place_two"
    CLEAN = "clean"
    HEAT = "heat"
    COOL = "cool"
    LIGHT = "light"


class Treatment(NamedTuple):
    """What an appliance does: an object with `trait` gains one mark and may lose another."""

    trait: str
    gives: str
    removes: str | None


TREATMENTS = {
    "clean": Treatment("cleanable", gives="clean", removes=None),
    "heat": Treatment("heatable", gives="hot", removes="cool"),
    "cool": Treatment("coolable", gives="cool", removes="hot"),
}


class Goal(NamedTuple):
    """Bring an object of kind `target` to a receptacle (or a lit lamp) of kind `place`."""

    type: TaskType
    target: str
    place: str


class Item(NamedTuple):
    """An object. Its `traits`, such as `pickupable`, never change."""

    kind: str
    traits: frozenset[str]
    inside: tuple[str, ...] = ()
    """The objects in this one, which `examine` lists."""


class Receptacle(NamedTuple):
    """A piece of furniture. All receptacles on one `spot` are within reach at once."""

    kind: str
    spot: str
    openable: bool
    accepts: frozenset[str]
    """The kinds of object that can be put here."""


@dataclasses.dataclass(frozen=True, slots=True)
class Scene:
    """The start of one game. Lists are shown in the order of `objects` and `receptacles`."""

    task: str
    goal: Goal
    objects: Mapping[str, Item]
    receptacles: Mapping[str, Receptacle]
    contents: Mapping[str, tuple[str, ...]]
    """The objects in each receptacle. One object can be in several."""
    lying: Mapping[str, tuple[str, ...]]
    """The objects on each spot, which need not be those in its receptacles."""
    start: str
    """The player's spot."""
    opened: frozenset[str] = frozenset()
    marks: frozenset[tuple[str, str]] = frozenset()
    """Pairs of an object and a passing state: clean, hot, cool, sliced or toggled."""


def kind_of(name: str) -> str:
    """Returns the `mug` of `mug 2`."""
    return name.partition(" ")[0]
