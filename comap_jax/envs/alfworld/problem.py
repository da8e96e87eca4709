"""Turns a game's PDDL problem into a `Scene`, with the names that the official engine shows."""

import collections
import functools
import re
import sys
from collections.abc import Iterable
from typing import Any

from comap_jax.envs.alfworld import pddl
from comap_jax.envs.alfworld.goal import read_goal
from comap_jax.envs.alfworld.pddl import Unplayable
from comap_jax.envs.rooms.scene import Item, Receptacle, Scene

MAX_THINGS = 2000

_TRAITS = (
    *("pickupable", "toggleable", "cleanable", "heatable", "coolable", "sliceable"),
    "isreceptacleobject",
)
_MARKS = ("isclean", "ishot", "iscool", "issliced", "istoggled")
_ARITY = {
    **dict.fromkeys((*_TRAITS, *_MARKS, "openable", "opened"), 1),
    **dict.fromkeys(("objecttype", "receptacletype", "cancontain", "inreceptacle"), 2),
    **dict.fromkeys(("atlocation", "objectatlocation", "receptacleatlocation"), 2),
    "inreceptacleobject": 2,
    # These have no effect on play.
    **dict.fromkeys(("ison", "moveable", "full", "isreceptacleobjectfull", "checked"), 1),
    "wasinreceptacle": 2,
}
_COSTS = re.compile(r"\(\s*=\s*\([^()]*\)\s*\d+\s*\)")

Facts = dict[str, list[list[str]]]
"""The arguments of each fact, by predicate."""


def read_problem(text: str, task: str) -> Scene:
    """Raises `Unplayable` for a problem that is malformed or that the engine would misplay."""
    text = pddl.normalise(text)
    init, goal = re.search(r"\(\s*:init\b", text), text.rfind(":goal")
    if not init:
        raise Unplayable("its pddl_problem has no initial state")
    if goal < init.end():
        raise Unplayable("its pddl_problem has no goal")
    goal = text.rfind("(", 0, goal)
    facts = _read_facts(text[init.end() : goal])
    try:
        return _build_scene(facts, task, " ".join(text[goal:].split()))
    except KeyError as error:
        raise Unplayable(f"its initial state does not fully describe {error}") from error


def _read_facts(text: str) -> Facts:
    """Facts are flat, so splitting is enough, and far faster than parsing."""
    if "=" in text:
        text = _COSTS.sub("", text)
    if text.count(")") != text.count("(") + 1:
        raise Unplayable("its initial state has unbalanced parentheses")
    facts: Facts = {predicate: [] for predicate in _ARITY}
    for fact in set(text.replace("(", " ").split(")")):
        if words := fact.split():
            if _ARITY.get(words[0]) != len(words) - 1:
                raise Unplayable(f"the initial fact ({' '.join(words)}) is not implemented")
            facts[words[0]].append(words[1:])
    return facts


def _build_scene(facts: Facts, task: str, goal: str) -> Scene:
    if len(facts["atlocation"]) != 1:
        raise Unplayable("its initial state must place exactly one agent")
    ((_, start),) = facts["atlocation"]
    kinds, furniture, spots = (
        _mapping(facts, predicate)
        for predicate in ("objecttype", "receptacletype", "receptacleatlocation")
    )
    traits: dict[str, tuple[str, ...]] = collections.defaultdict(tuple)
    for trait in _TRAITS:
        for thing in {thing for (thing,) in facts[trait]}:
            traits[thing] += (trait,)
    if start in spots.values():
        raise Unplayable("a game that starts at a receptacle is not implemented")
    locations = {start, *spots.values(), *(spot for _, spot in facts["objectatlocation"])}
    # A few things have a trait but no type and no place. They still take up a number.
    names = _display_names({*kinds, *traits, *furniture, *locations})
    if len(names) > MAX_THINGS:
        raise Unplayable(f"it has more than {MAX_THINGS:,} things and places")
    pddl.require_text("".join(names.values()))

    def grouped(predicate: str) -> dict[str, tuple[str, ...]]:
        groups = collections.defaultdict(list)
        for member, group in sorted(facts[predicate]):
            if member not in kinds:
                raise KeyError(member)
            groups[names[group]].append(names[member])
        return {group: _shared(tuple(dict.fromkeys(members))) for group, members in groups.items()}

    accepts = collections.defaultdict(set)
    for receptacle_type, object_type in facts["cancontain"]:
        accepts[receptacle_type].add(_kind(object_type))
    accepted = {kind: _shared(frozenset(accepts[kind])) for kind in set(furniture.values())}
    openable = {thing for (thing,) in facts["openable"]}
    inside, contents = grouped("inreceptacleobject"), grouped("inreceptacle")

    receptacles = {
        names[thing]: _shared(
            Receptacle(_kind(kind), names[spots[thing]], thing in openable, accepted[kind])
        )
        for thing, kind in sorted(furniture.items())
    }
    return Scene(
        task=task,
        goal=read_goal(goal),
        objects={
            names[thing]: _item(kind, traits[thing], inside.get(names[thing], ()))
            for thing, kind in sorted(kinds.items())
        },
        receptacles=receptacles,
        contents={name: contents.get(name, ()) for name in receptacles},
        lying=grouped("objectatlocation"),
        start=names[start],
        opened=frozenset(names[thing] for (thing,) in facts["opened"] if thing in openable),
        marks=frozenset(
            (names[thing], mark.removeprefix("is")) for mark in _MARKS for (thing,) in facts[mark]
        ),
    )


def _mapping(facts: Facts, predicate: str) -> dict[str, str]:
    mapping = {thing: value for thing, value in facts[predicate]}
    if any(mapping[thing] != value for thing, value in facts[predicate]):
        raise Unplayable(f"its initial state gives one thing two values of {predicate}")
    return mapping


def _display_names(identifiers: Iterable[str]) -> dict[str, str]:
    """Names `mug_bar_<position>` as `mug 2`: within a kind, numbers fall as identifiers rise."""
    counts: dict[str, int] = {}
    names = {}
    for identifier in sorted(identifiers, reverse=True):
        kind, bar, _ = identifier.partition("_bar_")
        if not bar:
            raise Unplayable(f"{identifier!r} is not named as ALFWorld names things")
        if "basin" in identifier:
            kind += "basin"
        counts[kind] = number = counts.get(kind, 0) + 1
        names[identifier] = sys.intern(f"{kind} {number}")
    return names


# Thousands of games are held at once, and are made of the same few parts: these keep one of each.


@functools.cache
def _kind(pddl_type: str) -> str:
    return pddl_type.removesuffix("type")


@functools.cache
def _item(pddl_type: str, traits: tuple[str, ...], inside: tuple[str, ...]) -> Item:
    return Item(_kind(pddl_type), frozenset(t.removeprefix("is") for t in traits), inside)


@functools.cache
def _shared(value: Any) -> Any:
    return value
