"""The furniture and the objects from which `household` rooms are made."""

from typing import NamedTuple


class RoomStyle(NamedTuple):
    """A room has all of `fixed` and a sample of `optional`."""

    fixed: tuple[str, ...]
    optional: tuple[str, ...]


class Stock(NamedTuple):
    """A kind of object: where it is kept, the likeliest place first, and what can be done to it."""

    homes: tuple[str, ...]
    traits: frozenset[str]


def _style(fixed: str, **optional: int) -> RoomStyle:
    pool = tuple(kind for kind, most in optional.items() for _ in range(most))
    return RoomStyle(tuple(fixed.split()), pool)


def _stock(homes: str, traits: str = "") -> Stock:
    return Stock(tuple(homes.split()), frozenset(["pickupable", *traits.split()]))


STYLES = {
    "kitchen": _style("counter fridge oven sink", counter=2, table=2, cupboard=3, drawer=2, bin=1),
    "bathroom": _style("sink tub", counter=2, rack=2, cupboard=3, drawer=2, shelf=2, bin=1),
    "bedroom": _style("bed desk", desk=1, table=1, shelf=3, drawer=3, chest=2, bin=1),
    "lounge": _style("sofa table", sofa=1, table=2, shelf=3, drawer=2, chest=2, bin=1),
}
OPENABLE = frozenset({"chest", "cupboard", "drawer", "fridge", "oven"})
STORAGE = frozenset({"bin", "chest", "counter", "cupboard", "desk", "drawer", "shelf", "table"})
"""These accept any object. Other furniture accepts the objects that are kept there."""

_FOOD = "cleanable heatable coolable"
_KITCHEN = {
    "apple": _stock("table counter fridge", _FOOD),
    "bread": _stock("counter cupboard table", "heatable coolable"),
    "carrot": _stock("fridge sink counter", _FOOD),
    "egg": _stock("fridge counter table", _FOOD),
    "pie": _stock("oven fridge counter", "heatable coolable"),
    "potato": _stock("counter sink cupboard", _FOOD),
    "bowl": _stock("cupboard table sink", _FOOD),
    "mug": _stock("table sink cupboard", _FOOD),
    "plate": _stock("cupboard counter sink", _FOOD),
    "spoon": _stock("drawer sink table", "cleanable"),
}
_BATHROOM = {
    "brush": _stock("counter drawer shelf", "cleanable"),
    "comb": _stock("drawer shelf counter", "cleanable"),
    "shampoo": _stock("shelf tub cupboard"),
    "soap": _stock("sink tub counter", "cleanable"),
    "sponge": _stock("tub cupboard sink", "cleanable"),
    "towel": _stock("rack cupboard tub", "cleanable"),
}
_LIVING = {
    "book": _stock("shelf desk bed table"),
    "clock": _stock("desk shelf table"),
    "key": _stock("drawer table desk"),
    "pen": _stock("desk drawer table"),
    "phone": _stock("table bed sofa desk"),
    "pillow": _stock("bed sofa chest"),
    "vase": _stock("shelf table chest"),
}
STOCK = {"kitchen": _KITCHEN, "bathroom": _BATHROOM, "bedroom": _LIVING, "lounge": _LIVING}
"""The objects that can be carried, by style of room."""

LAMP = "lamp"
LAMP_STOCK = Stock(("desk", "table", "shelf"), frozenset({"toggleable"}))
LAMP_STYLES = ("bedroom", "lounge")
