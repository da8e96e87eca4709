"""Completes what a user's factory returned: a `tuning` split, forks, and what it can do."""

import contextlib
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from comap_jax.envs.base import Environment, Game, Played
from comap_jax.envs.custom import checks
from comap_jax.envs.custom.calls import guarded
from comap_jax.envs.custom.game import CustomGame
from comap_jax.envs.replay import Replayer
from comap_jax.envs.starting import Defect, first_started
from comap_jax.envs.tuning import with_tuning
from comap_jax.errors import EnvFault, UserError

_REQUIRED = ("instruction", "max_steps", "splits", "tasks", "start", "is_rejection")
_OPTIONAL = ("success_means", "workers", "pieces", "trial_mark")
_METHODS = [name for name, value in vars(Environment).items() if callable(value)]
_MISSING = object()


class Custom(Environment):
    """`theirs` need not be an `Environment`. Its other attributes can be read through this one.

    Each call of theirs, and each reading of an attribute, may take `timeout` seconds.
    """

    def __init__(self, name: str, theirs: Any, timeout: float) -> None:
        self.name, self.theirs, self._timeout = name, theirs, timeout
        read = {part: self._read(part) for part in {*_REQUIRED, *_OPTIONAL, *_METHODS}}
        self._parts = parts = {part: read[part] for part in read if read[part] is not _MISSING}
        for part in "facts", "echo", "symmetry", "diagnose":  # These names may hold their own data.
            if not callable(parts.get(part)):
                parts.pop(part, None)
        inherits_none = getattr(parts.get("symmetry"), "__func__", None) is Environment.symmetry
        self.has_symmetry = "symmetry" in parts and not inherits_none
        self.admits_tasks = self._read("admits_tasks") is True
        missing = ", ".join(part for part in _REQUIRED if part not in parts)
        checks.expect(not missing, f"What {name} returns", f"an object with {missing}", theirs)
        self.instruction = checks.text(f"{name}: instruction", parts["instruction"])
        for part in parts.keys() & {"max_steps", *_OPTIONAL}:
            setattr(self, part, parts[part])
        for part, value, least in ("max_steps", self.max_steps, 1), ("workers", self.workers, 0):
            valid = isinstance(value, int) and value >= least
            checks.expect(valid, f"{name}: {part}", f"a whole number, {least} or more", value)

        listed = {
            split: checks.names(f"{name}: tasks({split!r})", self._ask("tasks", split))
            for split in checks.names(f"{name}: splits", parts["splits"])
        }
        self._tasks = with_tuning(listed)
        self.splits = tuple(self._tasks)
        self._known = dict.fromkeys(task for tasks in self._tasks.values() for task in tasks)
        self._replayer = Replayer(self._start)

    def __getattr__(self, name: str) -> Any:
        if "theirs" not in vars(self) or (value := self._read(name)) is _MISSING:
            raise AttributeError(f"The environment has no attribute {name!r}.")
        return value

    @functools.cached_property
    def has_expert(self) -> bool:  # type: ignore[override]
        return bool(self._read("has_expert")) and "expert_action" in self._game_methods

    @functools.cached_property
    def lists_actions(self) -> bool:  # type: ignore[override]
        return bool(self._read("lists_actions")) and "admissible_actions" in self._game_methods

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(self._tasks[split])

    def check(self, split: str) -> None:
        tasks = self.tasks(split)
        if "check" in self._parts:
            self._ask("check", split if split in self._parts["splits"] else "train")
        self.counts()  # It needs a game of any split.
        if len(tasks) > 1:
            first_started(lambda task: self._start(task).close(), tasks)

    def start(self, task: str) -> Game:
        if task not in self._known and not self.admits_tasks:
            raise UserError(f"Unknown task {task!r}: no split of {self.name} lists it.")
        game = self._start(task)
        return game if "fork" in game.methods else self._replayer.forkable(game, task)

    def is_rejection(self, observation: str) -> bool:
        return bool(self._ask("is_rejection", observation))

    def rejects(self, before: str, action: str, after: str) -> bool:
        return bool(self._ask("rejects", before, action, after))

    def command(self, action: str) -> str:
        return checks.text(f"{self.name}: command()", self._ask("command", action))

    def condense(self, observation: str) -> str:
        return checks.text(f"{self.name}: condense()", self._ask("condense", observation))

    def facts(self, observation: str) -> frozenset[str]:
        return frozenset(checks.strings(f"{self.name}: facts()", self._ask("facts", observation)))

    def echo(self, observation: str, action: str) -> str:
        return checks.text(f"{self.name}: echo()", self._ask("echo", observation, action))

    def symmetry(self, episode: Played, rng: random.Random) -> Callable[[str], str]:
        what, rewrite = f"{self.name}: symmetry()", self._ask("symmetry", episode, rng)
        checks.expect(callable(rewrite), what, "a function of a text", rewrite)
        return lambda text: checks.text(
            what, guarded(f"{what} failed", UserError, self._timeout, lambda: rewrite(text))
        )

    def type_of_task(self, task: str) -> str | None:
        """A task that cannot start need not have a type."""
        try:
            found = self._ask("type_of_task", task)
        except (UserError, EnvFault):
            try:
                self._start(task).close()
            except EnvFault:
                return None
            raise
        return None if found is None else checks.text(f"{self.name}: type_of_task()", found)

    def describe(self, task: str) -> str:
        return checks.text(f"{self.name}: describe()", self._ask("describe", task))

    def admit(self, text: str) -> str:
        try:
            task = checks.text(f"{self.name}: admit()", self._ask("admit", text))
        except UserError as error:
            if isinstance(refusal := error.__cause__, ValueError):
                raise refusal from None
            raise
        if task in self._known and task not in self._tasks["train"]:
            raise ValueError("it is held out")
        return task

    def diagnose(self, lost: Played) -> str:
        return checks.text(f"{self.name}: diagnose()", self._ask("diagnose", lost))

    def progress(self, episode: Played) -> float:
        return checks.share(f"{self.name}: progress()", self._ask("progress", episode))

    def sound_steps(self, lost: Played) -> int:
        return int(self._ask("sound_steps", lost))

    def fingerprint(self) -> str | None:
        found = self._ask("fingerprint")
        return None if found is None else checks.text(f"{self.name}: fingerprint()", found)

    def figures(self, episodes: Sequence[Played], folder: Path) -> dict[str, Any]:
        return checks.figures(f"{self.name}: figures()", self._ask("figures", episodes, folder))

    def counts(self) -> Mapping[str, int]:
        replays = {} if "fork" in self._game_methods else self._replayer.counts()
        return {**checks.counts(f"{self.name}: counts()", self._ask("counts")), **replays}

    def close(self) -> None:
        self._ask("close")

    def _read(self, attribute: str) -> Any:
        read = functools.partial(getattr, self.theirs, attribute, _MISSING)
        return guarded(f"{self.name}: {attribute} failed", UserError, self._timeout, read)

    def _ask(self, method: str, *arguments: object) -> Any:
        """Calls their method, or else the default one."""
        if method not in self._parts:
            return getattr(super(), method)(*arguments)
        what, theirs = f"{self.name}: {method}() failed", self._parts[method]
        return guarded(what, UserError, self._timeout, lambda: theirs(*arguments))

    def _start(self, task: str) -> CustomGame:
        """Whatever goes wrong may be wrong with this task alone, so it is a fault."""
        call = f"{self.name}: start({task!r})"

        def start() -> CustomGame:
            game = self._parts["start"](task)
            opening = getattr(game, "observation", _MISSING)
            valid = opening is not _MISSING and hasattr(game, "step")
            checks.expect(valid, call, "a game with `observation` and `step`", game)
            opening = checks.text(f"{call}: observation", opening)
            return CustomGame(self.name, game, opening, self._timeout)

        try:
            return guarded(f"{call} failed", Defect, self._timeout, start)
        except UserError as error:
            raise Defect(str(error)) from error

    @functools.cached_property
    def _game_methods(self) -> set[str]:
        """What their games offer. Two are started, to see that they are two."""

        def twice(task: str) -> set[str]:
            with contextlib.ExitStack() as games:
                a, b = (
                    games.enter_context(contextlib.closing(self._start(task))) for _ in range(2)
                )
            if a.theirs is b.theirs:
                raise UserError(f"{self.name}: start must return a new game each time.")
            return a.methods

        return first_started(twice, list(self._known))
