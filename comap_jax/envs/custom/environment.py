"""Completes what a user's factory returned: a `tuning` split, forks, and what it can do."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from comap_jax.envs.base import Environment, Game, Played
from comap_jax.envs.custom import checks, deadline
from comap_jax.envs.custom.game import CustomGame
from comap_jax.envs.replay import Replayer
from comap_jax.envs.tuning import with_tuning
from comap_jax.errors import EnvFault, UserError

_REQUIRED = ("instruction", "max_steps", "splits", "tasks", "start", "is_rejection")
_OPTIONAL = ("success_means", "workers", "pieces")


class Custom(Environment):
    """`theirs` need not be an `Environment`. Its other attributes can be read through this one."""

    def __init__(self, name: str, theirs: Any, timeout: float = deadline.SECONDS) -> None:
        missing = ", ".join(part for part in _REQUIRED if not hasattr(theirs, part))
        checks.expect(not missing, f"What {name} returns", f"an object with {missing}", theirs)
        self.name, self.theirs, self._timeout = name, theirs, timeout
        self.instruction = checks.text(f"{name}: instruction", theirs.instruction)
        for part in "max_steps", *_OPTIONAL:
            if hasattr(theirs, part):
                setattr(self, part, getattr(theirs, part))
        for part, value, least in ("max_steps", self.max_steps, 1), ("workers", self.workers, 0):
            valid = isinstance(value, int) and value >= least
            checks.expect(valid, f"{name}: {part}", f"a whole number, {least} or more", value)

        listed = {
            split: checks.names(f"{name}: tasks({split!r})", theirs.tasks(split))
            for split in checks.names(f"{name}: splits", theirs.splits)
        }
        self._tasks = with_tuning(listed)
        self.splits = tuple(self._tasks)
        self._known = set().union(*listed.values())
        self._replayer = Replayer(self._start)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("theirs"), name)

    @property
    def has_expert(self) -> bool:  # type: ignore[override]
        return getattr(self.theirs, "has_expert", True) and self._sample.offers("expert_action")

    @property
    def lists_actions(self) -> bool:  # type: ignore[override]
        declared = getattr(self.theirs, "lists_actions", True)
        return declared and self._sample.offers("admissible_actions")

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(self._tasks[split])

    def check(self, split: str) -> None:
        self._require_split(split)
        if hasattr(self.theirs, "check"):
            self._ask("check", split if split in self.theirs.splits else "train")
        try:
            _ = self._sample
        except EnvFault as fault:
            raise UserError(str(fault)) from fault
        self.counts()

    def start(self, task: str) -> Game:
        if task not in self._known:
            raise UserError(f"Unknown task {task!r}: no split of {self.name} lists it.")
        game = self._start(task)
        return game if game.offers("fork") else self._replayer.forkable(game, task)

    def is_rejection(self, observation: str) -> bool:
        return bool(self._ask("is_rejection", observation))

    def rejects(self, before: str, action: str, after: str) -> bool:
        return bool(self._ask("rejects", before, action, after))

    def command(self, action: str) -> str:
        return checks.text(f"{self.name}: command()", self._ask("command", action))

    def condense(self, observation: str) -> str:
        return checks.text(f"{self.name}: condense()", self._ask("condense", observation))

    def type_of_task(self, task: str) -> str | None:
        found = self._ask("type_of_task", task)
        return None if found is None else checks.text(f"{self.name}: type_of_task()", found)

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
        replays = {} if self._sample.offers("fork") else self._replayer.counts()
        return {**checks.counts(f"{self.name}: counts()", self._ask("counts")), **replays}

    def close(self) -> None:
        self._ask("close")

    def _ask(self, method: str, *arguments: object) -> Any:
        """Calls their method, or else the default one."""
        with checks.reporting(f"{self.name}: {method}() failed", UserError):
            return getattr(self.theirs, method, getattr(super(), method))(*arguments)

    def _start(self, task: str) -> CustomGame:
        call = f"{self.name}: start({task!r})"
        with checks.reporting(f"{call} failed", EnvFault):
            game = deadline.within(self._timeout, self.theirs.start, task)
            valid = hasattr(game, "observation") and hasattr(game, "step")
            checks.expect(valid, call, "a game with `observation` and `step`", game)
            opening = checks.text(f"{call}: observation", game.observation)
        return CustomGame(self.name, game, opening, self._timeout)

    @functools.cached_property
    def _sample(self) -> CustomGame:
        """A closed game, to tell what theirs offer. Two are started, to see that they are two."""
        task = self._tasks["train"][0]
        with contextlib.closing(self._start(task)) as a, contextlib.closing(self._start(task)) as b:
            if a.theirs is b.theirs:
                raise UserError(f"{self.name}: start must return a new game each time.")
            return a
