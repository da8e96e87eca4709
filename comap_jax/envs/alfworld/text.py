"""The conventions of ALFWorld's text."""

import functools

from comap_jax.envs.alfworld.grammar import REJECTION
from comap_jax.envs.facts import REJECTED
from comap_jax.envs.rooms.facts import FactReader
from comap_jax.envs.rooms.language import Language
from comap_jax.envs.rooms.scene import TaskType


def _treated(verb: str, adjective: str) -> tuple[str, ...]:
    return (
        f"put a {adjective} {{target}} in {{place}}",
        f"{verb} some {{target}} and put it in {{place}}",
    )


_SENTENCES = {
    TaskType.PLACE: ("put a {target} in {place}", "put some {target} on {place}"),
    TaskType.PLACE_TWO: (
        "put two {target} in {place}",
        "find two {target} and put them in {place}",
    ),
    TaskType.CLEAN: _treated("clean", "clean"),
    TaskType.HEAT: _treated("heat", "hot"),
    TaskType.COOL: _treated("cool", "cool"),
    TaskType.LIGHT: ("look at {target} under the {place}", "examine the {target} with the {place}"),
}

_DESCRIBED = "this is (?:[a-z]+ ){{0,2}}(?:{}) (?:[a-z]+ ){{0,2}}X"
# Only a receptacle within reach is ever described, so its view tells where the player is. The
# sentence on arriving, which condensed text lacks, adds nothing to that.
FACTS = FactReader(
    {
        "nothing happens": tuple(REJECTED),
        "around you you see LIST": ("room has {each}",),
        "you are in middle of room": ("in the middle",),
        "you arrive at (?!loc )X": ("at {x}",),
        "you are facing LIST": ("at {each}",),
        "next to it you see LIST": ("{each} nearby",),
        "(?:on|in) X you see": ("at {x}",),
        "X is open": ("at {x}", "{x} open"),
        "X is closed": ("at {x}", "{x} closed"),
        "(?:this is normal|nothing special about) X": ("{x} ordinary",),
        r"(?:on|in) (?:it|\w+ \d+) you see LIST": ("{each} in {x}",),
        r"(?:on|in) (?:it|\w+ \d+) you see nothing": ("{x} empty",),
        "you open X": ("{x} open",),
        "you close X": ("{x} closed",),
        "you (?:pick up|take) X": ("holding {x}",),
        "you (?:pick up|take) X from Y": ("{x} taken from {y}",),
        "you (?:put|move) X (?:in on|in|on|to) Y": ("{x} in {y}",),
        "you clean X": ("{x} clean",),
        "you heat X": ("{x} hot",),
        "you cool X": ("{x} cool",),
        "you sliced? X": ("{x} sliced",),
        "you (?:clean|heat|cool|sliced?) X (?:using|with) Y": ("{x} treated with {y}",),
        "you turn on X": ("{x} on",),
        "you are carrying LIST": ("holding {each}",),
        "you are not carrying anything": ("holding nothing",),
        "this X is on": ("{x} on",),
        "this X is off": ("{x} off",),
        _DESCRIBED.format("clean"): ("{x} clean",),
        _DESCRIBED.format("hot"): ("{x} hot",),
        _DESCRIBED.format("cool|cold"): ("{x} cool",),
        _DESCRIBED.format("sliced"): ("{x} sliced",),
    }
)
_ECHOES = {
    "go to {}": "You arrive at {}.",
    "open {}": "You open the {}.",
    "close {}": "You close the {}.",
    "take {} from {}": "You pick up the {} from the {}.",
    "put {} in/on {}": "You put the {} in/on the {}.",
    "move {} to {}": "You move the {} to the {}.",
    "clean {} with {}": "You clean the {} using the {}.",
    "heat {} with {}": "You heat the {} using the {}.",
    "cool {} with {}": "You cool the {} using the {}.",
    "slice {} with {}": "You sliced the {} with the {}.",
    "use {}": "You turn on the {}.",
}


@functools.cache
def language(put: tuple[str, str]) -> Language:
    """Returns the language of the games whose put command has this verb and preposition."""
    return Language(
        put=put,
        rejection=REJECTION,
        closed=" is closed.",
        sentences=_SENTENCES,
        appliances={"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"},
        facts=FACTS,
        echoes=_ECHOES,
    )
