"""Makes rooms, and tasks in them, from a source of random numbers."""

import collections
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from comap_jax.envs.household import catalogue
from comap_jax.envs.household.catalogue import Stock
from comap_jax.envs.household.text import LANGUAGE
from comap_jax.envs.rooms.scene import TREATMENTS, Goal, Item, Receptacle, Scene, TaskType, kind_of

_ROOM_SIZES = range(6, 11)
_CAPACITY = 3
_HOME_DECAY = 0.4
"""Each of an object's homes is this much less likely than the one before."""

_STYLES_FOR = {
    TaskType.PLACE: tuple(catalogue.STYLES),
    TaskType.PLACE_TWO: tuple(catalogue.STYLES),
    TaskType.CLEAN: ("kitchen", "bathroom"),
    TaskType.HEAT: ("kitchen",),
    TaskType.COOL: ("kitchen",),
    TaskType.LIGHT: catalogue.LAMP_STYLES,
}

Room = tuple[str, ...]
"""The names of a room's receptacles."""


class _Placement(NamedTuple):
    kind: str
    receptacle: str


def make_rooms(rng: random.Random, style: str, count: int) -> list[Room]:
    """Returns `count` rooms of one style, no two with the same furniture."""
    fixed, optional = catalogue.STYLES[style]
    rooms: dict[Room, None] = {}
    while len(rooms) < count:
        extras = rng.sample(optional, rng.choice(_ROOM_SIZES) - len(fixed))
        rooms[tuple(_numbered(sorted([*fixed, *extras])))] = None
    # Likely rooms are drawn first, so without a shuffle the last ones would be the odd ones.
    return rng.sample(list(rooms), count)


def make_scene(
    rng: random.Random, task_type: TaskType, rooms: Mapping[str, Sequence[Room]]
) -> Scene:
    """Returns a task that can be won and is not won yet, in one of the rooms (given by style)."""
    while True:
        style = rng.choice(_STYLES_FOR[task_type])
        room = rng.choice(rooms[style])
        stock = dict(catalogue.STOCK[style])
        kinds = rng.choices(list(stock), k=len(room) + 1)
        if style in catalogue.LAMP_STYLES:
            stock[catalogue.LAMP] = catalogue.LAMP_STOCK
            kinds.insert(0, catalogue.LAMP)
        placements = sorted(_scatter(rng, kinds, stock, room), key=lambda placed: placed.kind)
        if goals := list(_possible_goals(task_type, placements, stock, room)):
            return _assemble(rng.choice(goals), placements, stock, room)


def _scatter(
    rng: random.Random, kinds: Iterable[str], stock: Mapping[str, Stock], room: Room
) -> Iterator[_Placement]:
    """Puts each object in one of its homes, and leaves out those that find no space."""
    load: collections.Counter[str] = collections.Counter()
    for kind in kinds:
        homes = stock[kind].homes
        free = [name for name in room if kind_of(name) in homes and load[name] < _CAPACITY]
        if free:
            weights = [_HOME_DECAY ** homes.index(kind_of(name)) for name in free]
            (receptacle,) = rng.choices(free, weights)
            load[receptacle] += 1
            yield _Placement(kind, receptacle)


def _possible_goals(
    task_type: TaskType, placements: Sequence[_Placement], stock: Mapping[str, Stock], room: Room
) -> Iterator[Goal]:
    trait = TREATMENTS[task_type].trait if task_type in TREATMENTS else "pickupable"
    needed = 2 if task_type == TaskType.PLACE_TWO else 1
    furniture = dict.fromkeys(map(kind_of, room))
    for target, count in collections.Counter(placed.kind for placed in placements).items():
        if count < needed or trait not in stock[target].traits:
            continue
        if task_type == TaskType.LIGHT:
            yield Goal(task_type, target, catalogue.LAMP)
            continue
        occupied = {kind_of(receptacle) for kind, receptacle in placements if kind == target}
        for place in furniture:
            if place not in occupied and _accepts(place, stock[target]):
                yield Goal(task_type, target, place)


def _assemble(
    goal: Goal, placements: Sequence[_Placement], stock: Mapping[str, Stock], room: Room
) -> Scene:
    placed = dict(zip(_numbered(kind for kind, _ in placements), placements, strict=True))
    contents = {
        receptacle: tuple(name for name in placed if placed[name].receptacle == receptacle)
        for receptacle in room
    }
    receptacles = {}
    for name in room:
        kind = kind_of(name)
        accepts = frozenset(target for target in stock if _accepts(kind, stock[target]))
        receptacles[name] = Receptacle(kind, name, kind in catalogue.OPENABLE, accepts)
    (sentence,) = LANGUAGE.sentences[goal.type]
    return Scene(
        task=sentence.format(target=goal.target, place=goal.place) + ".",
        goal=goal,
        objects={name: Item(kind, stock[kind].traits) for name, (kind, _) in placed.items()},
        receptacles=receptacles,
        contents=contents,
        lying=contents,  # Each receptacle is a spot of its own.
        start="door",
    )


def _accepts(furniture: str, stock: Stock) -> bool:
    return furniture in catalogue.STORAGE or furniture in stock.homes


def _numbered(kinds: Iterable[str]) -> Iterator[str]:
    counts: collections.Counter[str] = collections.Counter()
    for kind in kinds:
        counts[kind] += 1
        yield f"{kind} {counts[kind]}"
