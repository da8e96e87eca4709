"""The conventions of ALFWorld's text."""

import functools

from comap_jax.envs.alfworld.grammar import REJECTION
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


@functools.cache
def language(put: tuple[str, str]) -> Language:
    """Returns the language of the games whose put command has this verb and preposition."""
    return Language(
        put=put,
        rejection=REJECTION,
        closed=" is closed.",
        sentences=_SENTENCES,
        appliances={"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"},
    )
