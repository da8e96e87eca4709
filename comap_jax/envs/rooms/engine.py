"""The rules of a one-room game. They are ALFWorld's, with all its quirks."""

from collections.abc import Iterator

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.rooms.expert import Expert, Knowledge
from comap_jax.envs.rooms.rules import Rules
from comap_jax.envs.rooms.scene import TREATMENTS, Scene, TaskType, kind_of


class RoomGame(Game):
    """A game in progress.

    Every part of the state is replaced and never changed in place, so a fork shares it all.
    Each command is a method that returns the reply, or None if the command is not possible now.
    """

    def __init__(self, scene: Scene, rules: Rules, knowledge: Knowledge) -> None:
        self._scene = scene
        self._rules = rules
        self._say = rules.wording
        self._spot = scene.start
        self._held: str | None = None
        self._contents = scene.contents
        self._lying = scene.lying
        self._opened = scene.opened
        self._marks = scene.marks
        self._taken: frozenset[tuple[str, str]] = frozenset()  # (object, receptacle)
        furniture = self._say.items(scene.receptacles)
        self.observation = self._say.opening.format(items=furniture, task=scene.task)
        self._expert = Expert(knowledge, self.observation)

    def step(self, action: str) -> Outcome:
        action = action.strip()
        reply = self._perform(action)
        self.observation = self._say.rejection if reply is None else reply
        self._expert = self._expert.after(action, self.observation)
        won = self._won()
        return Outcome(self.observation, reward=float(won), done=won, success=won)

    def fork(self) -> "RoomGame":
        twin = object.__new__(RoomGame)
        twin.__dict__.update(self.__dict__)
        return twin

    def admissible_actions(self) -> list[str]:
        return sorted({a for a in self._candidates() if self.fork()._perform(a) is not None})

    def expert_action(self) -> str:
        return self._expert.action()

    def progress(self) -> float:
        """The share of the sub-goals that are met now. It is 1 only once the game is won.

        Each wanted object is to be found, taken, treated if the task says so, brought to its
        place, and put there or looked at under the lamp.
        """
        if self._won():
            return 1.0
        goal, objects = self._scene.goal, self._scene.objects
        treated, needed = goal.type in TREATMENTS, 2 if goal.type == TaskType.PLACE_TWO else 1
        each = 4 + treated
        visible = {o for r in self._nearby() if not self._is_closed(r) for o in self._contents[r]}

        def met(name: str, place: str) -> int:
            ready, held = self._counts_for_goal(name), name == self._held
            if place and ready and name in self._contents[place]:
                return each
            there = self._is_near(place) if place else goal.place in map(kind_of, visible)
            return (
                (held or name in visible) + held + (treated and ready) + (held and ready and there)
            )

        wanted = [name for name, item in objects.items() if item.kind == goal.target]
        places = [name for name, it in self._scene.receptacles.items() if it.kind == goal.place]
        points = (sorted(met(name, place) for name in wanted) for place in places or [""])
        return max(sum(p[-needed:]) for p in points) / (needed * each)

    def _perform(self, action: str) -> str | None:
        match action.split(" "):
            case ["go", "to", kind, number]:
                return self._go(f"{kind} {number}")
            case [verb, kind, number]:
                return self._perform_on_one(verb, f"{kind} {number}")
            case [verb, kind, number, link, other, other_number]:
                return self._perform_on_two(
                    verb, f"{kind} {number}", link, f"{other} {other_number}"
                )
            case ["look"]:
                return self._look()
            case ["inventory"]:
                return self._inventory()
            case ["help"]:
                return self._say.help
        return None

    def _perform_on_one(self, verb: str, name: str) -> str | None:
        match verb:
            case "open":
                return self._open(name)
            case "close":
                return self._close(name)
            case "examine":
                return self._examine(name)
            case "use":
                return self._use(name)
        return None

    def _perform_on_two(self, verb: str, name: str, link: str, other: str) -> str | None:
        if (verb, link) == ("take", "from"):
            return self._take(name, other)
        if (verb, link) == self._rules.put:
            return self._put(name, other)
        if (verb, link) == ("slice", "with"):
            return self._slice(name, other)
        if verb in TREATMENTS and link == "with":
            return self._treat(verb, name, other)
        return None

    def _candidates(self) -> Iterator[str]:
        """Yields every possible command, among some that are not."""
        yield from ("look", "inventory", "help")
        yield from (f"go to {receptacle}" for receptacle in self._scene.receptacles)
        for receptacle in self._nearby():
            yield from (f"{verb} {receptacle}" for verb in ("open", "close", "examine"))
            for name in self._contents[receptacle]:
                yield from (f"take {name} from {receptacle}", f"use {name}")
            if self._held:
                for verb, link in (self._rules.put, *((verb, "with") for verb in TREATMENTS)):
                    yield f"{verb} {self._held} {link} {receptacle}"
        if self._held:
            yield f"examine {self._held}"
            yield from (f"slice {name} with {self._held}" for name in self._lying_here())

    # Commands that change the state.

    def _go(self, receptacle: str) -> str | None:
        if receptacle not in self._scene.receptacles or self._is_near(receptacle):
            return None
        self._spot = self._scene.receptacles[receptacle].spot
        view = self._view(receptacle)
        return self._say.go.format(spot=self._spot, receptacle=receptacle, view=view)

    def _open(self, receptacle: str) -> str | None:
        if not (self._is_near(receptacle) and self._is_closed(receptacle)):
            return None
        self._opened |= {receptacle}
        return self._say.open.format(receptacle=receptacle, view=self._view(receptacle))

    def _close(self, receptacle: str) -> str | None:
        if not (self._is_near(receptacle) and receptacle in self._opened):
            return None
        self._opened -= {receptacle}
        return self._say.close.format(receptacle=receptacle)

    def _take(self, name: str, receptacle: str) -> str | None:
        if self._held or not self._can_reach_into(receptacle):
            return None
        if name not in self._contents[receptacle] or not self._has(name, "pickupable"):
            return None
        self._held = name
        self._taken |= {(name, receptacle)}
        self._relocate(name, receptacle, present=False)
        return self._say.take.format(object=name, receptacle=receptacle)

    def _put(self, name: str, receptacle: str) -> str | None:
        if name != self._held or not self._can_reach_into(receptacle):
            return None
        if self._scene.objects[name].kind not in self._scene.receptacles[receptacle].accepts:
            return None
        self._held = None
        self._taken -= {(name, receptacle)}
        self._relocate(name, receptacle, present=True)
        return self._say.put.format(object=name, receptacle=receptacle)

    def _treat(self, verb: str, name: str, appliance: str) -> str | None:
        trait, gives, removes = TREATMENTS[verb]
        if name != self._held or not self._has(name, trait) or not self._is_near(appliance):
            return None
        if self._scene.receptacles[appliance].kind not in self._rules.tools[verb]:
            return None
        self._marks = (self._marks | {(name, gives)}) - {(name, removes)}
        return self._say.treat[verb].format(object=name, receptacle=appliance)

    def _use(self, name: str) -> str | None:
        if name not in self._objects_nearby() or not self._has(name, "toggleable"):
            return None
        self._marks |= {(name, "toggled")}
        return self._say.use.format(object=name)

    def _slice(self, name: str, knife: str) -> str | None:
        if knife != self._held or self._scene.objects[knife].kind not in self._rules.tools["slice"]:
            return None
        if name not in self._lying_here() or not self._has(name, "sliceable"):
            return None
        self._marks |= {(name, "sliced")}
        return self._say.slice.format(object=name, knife=knife)

    def _relocate(self, name: str, receptacle: str, *, present: bool) -> None:
        """Adds an object to a receptacle and to the player's spot, or removes it from both."""

        def updated(names: tuple[str, ...]) -> tuple[str, ...]:
            members = {*names, name} if present else set(names) - {name}
            return tuple(filter(members.__contains__, self._scene.objects))

        self._contents = {**self._contents, receptacle: updated(self._contents[receptacle])}
        self._lying = {**self._lying, self._spot: updated(self._lying_here())}

    # Commands that only describe it.

    def _look(self) -> str:
        nearby = self._nearby()
        if not nearby:
            return self._say.facing_nothing
        # An object shows here once for each nearby receptacle that it was taken out of.
        strays = [
            name
            for name in self._lying_here()
            for receptacle in nearby
            if (name, receptacle) in self._taken
        ]
        return self._say.facing.format(
            receptacles=self._say.join(nearby), items=self._say.items(strays)
        )

    def _inventory(self) -> str:
        if not self._held:
            return self._say.empty_handed
        return self._say.carrying.format(items=self._say.items([self._held]))

    def _examine(self, name: str) -> str | None:
        if self._is_near(name):
            return self._view(name)
        if name != self._held:
            return None
        item = self._scene.objects[name]
        features = item.traits | {mark for marked, mark in self._marks if marked == name}
        text = next(text for needs, text in self._say.descriptions if needs <= features)
        return text.format(object=name, items=self._say.items(item.inside))

    def _view(self, receptacle: str) -> str:
        if self._is_closed(receptacle):
            return self._say.closed.format(receptacle=receptacle)
        text = self._say.interior if receptacle in self._opened else self._say.surface
        return text.format(receptacle=receptacle, items=self._say.items(self._contents[receptacle]))

    # Questions about the state.

    def _won(self) -> bool:
        task_type, target, place = self._scene.goal
        objects = self._scene.objects
        if task_type == TaskType.LIGHT:
            return (
                self._held is not None
                and objects[self._held].kind == target
                and any(
                    objects[name].kind == place and (name, "toggled") in self._marks
                    for name in self._objects_nearby()
                )
            )
        needed = 2 if task_type == TaskType.PLACE_TWO else 1
        return any(
            sum(map(self._counts_for_goal, self._contents[name])) >= needed
            for name, receptacle in self._scene.receptacles.items()
            if receptacle.kind == place
        )

    def _counts_for_goal(self, name: str) -> bool:
        goal = self._scene.goal
        if self._scene.objects[name].kind != goal.target:
            return False
        treatment = TREATMENTS.get(goal.type)
        return not treatment or (
            self._has(name, treatment.trait) and (name, treatment.gives) in self._marks
        )

    def _has(self, name: str, trait: str) -> bool:
        return trait in self._scene.objects[name].traits

    def _is_near(self, name: str) -> bool:
        receptacle = self._scene.receptacles.get(name)
        return receptacle is not None and receptacle.spot == self._spot

    def _is_closed(self, receptacle: str) -> bool:
        return self._scene.receptacles[receptacle].openable and receptacle not in self._opened

    def _can_reach_into(self, receptacle: str) -> bool:
        return self._is_near(receptacle) and not self._is_closed(receptacle)

    def _nearby(self) -> list[str]:
        return [name for name, it in self._scene.receptacles.items() if it.spot == self._spot]

    def _objects_nearby(self) -> list[str]:
        return [name for receptacle in self._nearby() for name in self._contents[receptacle]]

    def _lying_here(self) -> tuple[str, ...]:
        return self._lying.get(self._spot, ())
