"""The `household` environment: every game is a function of the seed and its task id."""

import random
import re

from comap_jax.envs.base import Game
from comap_jax.envs.household import catalogue, generator
from comap_jax.envs.household.text import LANGUAGE, RULES
from comap_jax.envs.rooms.engine import RoomGame
from comap_jax.envs.rooms.environment import RoomEnvironment
from comap_jax.envs.rooms.expert import Knowledge
from comap_jax.envs.rooms.language import Language
from comap_jax.envs.rooms.priors import Priors
from comap_jax.envs.rooms.scene import Scene, TaskType
from comap_jax.errors import UserError

_TASKS = {"train": 50_000, "tuning": 200, "valid_seen": 200, "valid_unseen": 200}
_ROOMS_PER_STYLE = 100
_ROOMS = {
    "train": slice(0, 80),
    "valid_seen": slice(0, 80),
    "tuning": slice(80, 90),
    "valid_unseen": slice(90, 100),
}
_GAMES_FOR_PRIORS = 1000
_TASK_TYPES = tuple(TaskType)


class Household(RoomEnvironment):
    """Chores in generated rooms. A task id is a split and a number, such as `train/17`."""

    name = "household"
    max_steps = 20
    instruction = LANGUAGE.instruction()

    def __init__(self, seed: int = 0) -> None:
        if not isinstance(seed, int):
            raise UserError(f"The household seed must be an integer, not {seed!r}.")
        self._seed = seed
        rng = random.Random(f"{seed}/rooms")
        rooms = {
            style: generator.make_rooms(rng, style, _ROOMS_PER_STYLE) for style in catalogue.STYLES
        }
        self._rooms = {
            split: {style: rooms[style][share] for style in rooms}
            for split, share in _ROOMS.items()
        }
        self._knowledge = Knowledge(LANGUAGE, Priors(self._scenes_for_priors))

    @property
    def language(self) -> Language:
        return LANGUAGE

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return [f"{split}/{number}" for number in range(_TASKS[split])]

    def start(self, task: str) -> Game:
        match = re.fullmatch(r"(\w+)/(0|[1-9][0-9]{0,8})", task)
        if not match or int(match[2]) >= _TASKS.get(match[1], 0):
            ranges = ", ".join(f"{split}/0 to {split}/{n - 1}" for split, n in _TASKS.items())
            raise UserError(f"Unknown household task {task!r}. The tasks are {ranges}.")
        return RoomGame(self._scene(match[1], int(match[2])), RULES, self._knowledge)

    def type_of_task(self, task: str) -> str:
        return _TASK_TYPES[int(task.partition("/")[2]) % len(_TASK_TYPES)].value

    def _scene(self, split: str, number: int) -> Scene:
        rng = random.Random(f"{self._seed}/{split}/{number}")
        task_type = _TASK_TYPES[number % len(_TASK_TYPES)]
        return generator.make_scene(rng, task_type, self._rooms[split])

    def _scenes_for_priors(self) -> list[Scene]:
        return [self._scene("train", number) for number in range(_GAMES_FOR_PRIORS)]
