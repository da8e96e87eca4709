"""Paths by the simulator's own agent, made once and kept in the user's cache."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import filelock
import msgspec
import platformdirs

from comap_jax import storage
from comap_jax.envs.scienceworld import text
from comap_jax.envs.scienceworld.pool import REMEMBERED_TASKS, Pool
from comap_jax.envs.scienceworld.tasks import Task

FORMAT_VERSION = 1


class GoldStep(NamedTuple):
    """One action of a gold path, with the place where it is taken and the simulator's reply."""

    place: str
    """Where the action is taken."""
    action: str
    observation: str = ""


class _Stored(msgspec.Struct):
    format_version: int
    task: str
    steps: tuple[GoldStep, ...]


class GoldPaths:
    """A disk cache of the simulator's own solution to each task, generated on first use."""

    def __init__(self, pool: Pool) -> None:
        from scienceworld.version import __version__

        cache = platformdirs.user_cache_path("comap_jax") / "scienceworld"
        self._folder = cache / __version__ / f"gold-{FORMAT_VERSION}"
        self._pool = pool
        self.path = functools.lru_cache(REMEMBERED_TASKS)(self._path)

    def _path(self, task: Task) -> tuple[GoldStep, ...]:
        """Reads the stored path. One that is missing or damaged is made anew."""
        file = self._folder / f"{task}.json"
        with filelock.FileLock(file.with_suffix(".lock")):
            try:
                stored = msgspec.json.decode(file.read_bytes(), type=_Stored)
                if (stored.format_version, stored.task) == (FORMAT_VERSION, str(task)):
                    return stored.steps
            except (FileNotFoundError, UnicodeDecodeError, msgspec.DecodeError):
                pass
            steps = self._generate(task)
            storage.replace(file, msgspec.json.encode(_Stored(FORMAT_VERSION, str(task), steps)))
            return steps

    def _generate(self, task: Task) -> tuple[GoldStep, ...]:
        """Prefers the tidied path. It takes less time, so it may lose where things must grow."""
        history = self._pool.gold_history(task)
        steps, won = self._replay(task, list(_tidied(history)))
        if not won:
            steps, _ = self._replay(task, [step["action"] for step in history])
        return steps

    def _replay(self, task: Task, actions: Sequence[str]) -> tuple[tuple[GoldStep, ...], bool]:
        position, steps = self._pool.start(task), []
        place = text.place(position.reply.observation) or ""
        for action in map(text.command, actions):
            position, reply = self._pool.step(position, action)
            if reply.score < 0:
                break
            steps.append(GoldStep(place, action, reply.observation))
            place = text.place(reply.observation) or place
            if reply.is_final:
                break
        return tuple(steps), position.reply.score >= 100


def _tidied(history: Sequence[dict[str, str]]) -> Iterator[str]:
    """Opens no door that is open, and looks around after a walk: an agent must see to imitate."""
    walking = False
    for step in history:
        if step["observation"] != "The door is already open.":
            action = step["action"]
            if walking and not action.startswith(("go to ", "open door ", "look around")):
                yield "look around"
            walking = action.startswith("go to ")
            yield action
