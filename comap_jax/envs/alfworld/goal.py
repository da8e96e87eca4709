"""Recognises the PDDL goal of each of the six task types."""

import functools
import re
from collections.abc import Iterator

from comap_jax.envs.alfworld import pddl
from comap_jax.envs.alfworld.pddl import Unplayable
from comap_jax.envs.rooms.scene import TREATMENTS, Goal, TaskType

_PLACED = ("(objecttype ?o {target})", "(receptacletype ?r {place})", "(inreceptacle ?o ?r)")
_CONDITIONS = {
    TaskType.PLACE: _PLACED,
    TaskType.PLACE_TWO: (
        *(literal.replace("?o", name) for name in ("?o1", "?o2") for literal in _PLACED),
        "(not (= ?o1 ?o2))",
    ),
    **{
        TaskType(verb): (*_PLACED, f"({trait} ?o)", f"(is{mark} ?o)")
        for verb, (trait, mark, _) in TREATMENTS.items()
    },
    TaskType.LIGHT: (
        *("(objecttype ?o {target})", "(holds ?a ?o)"),
        *("(objecttype ?ot {place})", "(toggleable ?ot)", "(istoggled ?ot)"),
        *("(inreceptacle ?ot ?r)", "(receptacleatlocation ?r ?l)", "(atlocation ?a ?l)"),
    ),
}
_TARGET = re.compile(r"\(objecttype \?o1? (\w+)type\)")
_PLACE = re.compile(r"\((?:receptacletype \?r|objecttype \?ot) (\w+)type\)")


@functools.lru_cache(maxsize=1024)
def read_goal(text: str) -> Goal:
    """Reads the end of a normalised problem, from `(:goal` on."""
    match pddl.parse("(" + text):
        case [[[":goal", condition], *_]]:
            literals = set(_literals(condition))
        case _:
            raise Unplayable("its goal is malformed")
    flat = " ".join(sorted(literals))
    target, place = _TARGET.search(flat), _PLACE.search(flat)
    if target and place:
        kinds = {"target": f"{target[1]}type", "place": f"{place[1]}type"}
        for task_type, conditions in _CONDITIONS.items():
            if literals == {literal.format(**kinds) for literal in conditions}:
                return Goal(task_type, target[1], place[1])
    raise Unplayable(f"its goal is none of the six task types: {flat}")


def _literals(condition: pddl.Expression) -> Iterator[str]:
    """Flattens nested `and` and `exists`."""
    match condition:
        case ["and", *parts] | ["exists", _, *parts]:
            for part in parts:
                yield from _literals(part)
        case _:
            yield pddl.unparse(condition)
