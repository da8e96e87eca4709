"""An expert that searches. It is given the transcript and never the game.

It is meant to be imitated by small models, so it prefers a regular rule to a shorter path.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable

from comap_jax.envs.rooms.language import Language
from comap_jax.envs.rooms.memory import Memory, names_in
from comap_jax.envs.rooms.priors import Priors
from comap_jax.envs.rooms.scene import TREATMENTS, Goal, TaskType, kind_of

_GIVE_UP = "look"


@dataclasses.dataclass(frozen=True)
class Knowledge:
    """All that the expert knows before a game starts."""

    language: Language
    priors: Priors


class Expert:
    """The expert at one point of a transcript. Steps are read only when it is asked to act."""

    def __init__(self, knowledge: Knowledge, opening: str) -> None:
        self._plan = _Plan(knowledge, opening)
        self._progress: tuple[Memory, tuple[tuple[str, str], ...]]
        self._progress = Memory(knowledge.language), ()

    def after(self, action: str, observation: str) -> "Expert":
        """Returns the expert one step later. This one is unchanged, so forks can share it."""
        memory, unread = self._progress
        later = object.__new__(Expert)
        later._plan = self._plan
        later._progress = memory, (*unread, (action, observation))
        return later

    def action(self) -> str:
        """Returns the next command."""
        memory, unread = self._progress
        if unread:
            memory = copy.copy(memory)
            for action, observation in unread:
                memory.read(action, observation, self._plan.receptacles)
            self._progress = memory, ()
        return self._plan.action(memory)


class _Plan:
    """The rules that choose an action for one task, given a memory."""

    def __init__(self, knowledge: Knowledge, opening: str) -> None:
        self._language = knowledge.language
        self._priors = knowledge.priors
        self._opening = opening
        self._orders: dict[str, tuple[str, ...]] = {}

    @functools.cached_property
    def receptacles(self) -> tuple[str, ...]:
        return tuple(names_in(self._opening))

    @functools.cached_property
    def _goal(self) -> Goal:
        return self._language.read_goal(self._opening)

    def action(self, memory: Memory) -> str:
        task_type, target, place = self._goal
        held = memory.held
        if held is None:
            return self._fetch(memory)
        if kind_of(held) != target:
            return self._put(memory, held, [memory.taken_from, *self._order(kind_of(held))])
        if task_type == TaskType.LIGHT:
            return self._find(memory, place, lambda lamp, _: f"use {lamp}")
        if task_type in TREATMENTS and (held, TREATMENTS[task_type].gives) not in memory.marks:
            appliance = f"{self._language.appliances[task_type]} 1"
            if appliance not in memory.near:
                return f"go to {appliance}"
            return f"{task_type} {held} with {appliance}"
        return self._put(memory, held, [self._destination(memory)])

    def _fetch(self, memory: Memory) -> str:
        delivered: tuple[str, ...] = ()
        if self._goal.type == TaskType.PLACE_TWO:
            delivered = memory.contents.get(self._destination(memory), ())
        return self._find(memory, self._goal.target, "take {} from {}".format, ignore=delivered)

    def _find(
        self, memory: Memory, kind: str, act: Callable[[str, str], str], ignore: Iterable[str] = ()
    ) -> str:
        """Acts on an object of this kind where one was seen, or else searches on."""
        order = self._order(kind)
        if memory.facing:
            order = (memory.facing, *order)
        prefix = f"{kind} "
        for receptacle in order:
            for name in memory.contents.get(receptacle, ()):
                if name.startswith(prefix) and name not in ignore:
                    return _approach(memory, receptacle) or act(name, receptacle)
        for receptacle in order:
            if receptacle not in memory.contents:
                return _approach(memory, receptacle) or _GIVE_UP
        return _GIVE_UP

    def _put(self, memory: Memory, name: str, receptacles: Iterable[str | None]) -> str:
        """Puts an object in the first of the receptacles whose kind has not refused it."""
        for receptacle in receptacles:
            if receptacle and (kind_of(name), kind_of(receptacle)) not in memory.refusals:
                return _approach(memory, receptacle) or self._language.put_command(name, receptacle)
        return _GIVE_UP

    def _destination(self, memory: Memory) -> str:
        """Number 1 of its kind, unless the first of two objects is already in another."""
        task_type, target, place = self._goal
        if task_type == TaskType.PLACE_TWO:
            for receptacle in self._order(target):
                seen = memory.contents.get(receptacle)
                if seen and kind_of(receptacle) == place and target in map(kind_of, seen):
                    return receptacle
        return f"{place} 1"

    def _order(self, kind: str) -> tuple[str, ...]:
        if kind not in self._orders:
            self._orders[kind] = self._priors.search_order(kind, self.receptacles)
        return self._orders[kind]


def _approach(memory: Memory, receptacle: str) -> str | None:
    """Returns the next step towards having a receptacle near, open and seen, if one is needed."""
    if receptacle not in memory.near:
        return f"go to {receptacle}"
    if receptacle in memory.closed:
        return f"open {receptacle}"
    if receptacle not in memory.contents:
        return f"examine {receptacle}"
    return None
