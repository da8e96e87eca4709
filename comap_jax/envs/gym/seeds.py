"""The tasks of a game that is reset with a seed."""

import re

from comap_jax.envs.base import Environment
from comap_jax.errors import UserError

_SEEDS = {"test": range(1000), "tuning": range(1000, 1500), "train": range(1500, 21_500)}


class Seeded(Environment):
    """A task id is a seed, such as `17`, and each split has a range of its own."""

    splits = "train", "tuning", "test"
    max_steps = 50
    has_expert = lists_actions = False

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(map(str, _SEEDS[split]))

    def seed_of(self, task: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", task):
            raise UserError(f"Unknown {self.name} task {task!r}. An id is a seed, such as '17'.")
        return int(task)
