"""PlanCraft's splits, and what an agent must know about its language."""

import collections
import functools
import hashlib
import importlib.util
import random
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from comap_jax.envs.base import Environment, Played
from comap_jax.envs.facts import REJECTED
from comap_jax.envs.options import flag, whole_number
from comap_jax.envs.plancraft import text
from comap_jax.envs.plancraft.game import CraftingGame
from comap_jax.envs.plancraft.recipes import RecipeBook
from comap_jax.envs.plancraft.tasks import Task, generate, read_split
from comap_jax.envs.tuning import with_tuning
from comap_jax.errors import UserError

_FILES = "train", "val", "test", "val.small", "test.small"
_SOLVABLE = "easy", "medium", "hard"
_MAX_GENERATED = 1_000_000
_RULES = (
    "Make the target item at a Minecraft crafting table. Slots [A1] to [C3] are its 3 by 3 grid, "
    "with A as the top row, and [I1] to [I36] are storage. While the grid holds a recipe, the "
    "result shows in [0]. Moving it out of [0] uses up the ingredients. You win when the target "
    "is in any other slot. Commands:\n"
    "move: from [I2] to [A1] with quantity 1\n"
    "smelt: from [I2] to [I3] with quantity 1"
)


class PlanCraft(Environment):
    """A task id is the package's, such as `TEST0003`, or a generated one such as `GENERATED17`.

    Args:
        data_dir: The package's folder. By default, the installed one's.
        impossible: Whether there are impossible tasks, and the action that calls a task so.
        generated: How many tasks are generated and added to `train`.
        seed: Decides those tasks.
    """

    name = "plancraft"
    streams = ("proplay",)
    max_steps = 30
    success_means = "the target was crafted, or an impossible task was called so"
    shows_effects = True
    pieces = r"^craft [a-z ]+:|(?: from| to)? \[ \w+\]| with quantity \d+| \d+|^\w+:"

    def __init__(
        self,
        data_dir: str | Path | None = None,
        impossible: bool = True,
        generated: int = 0,
        seed: int = 0,
    ) -> None:
        self._impossible, self._seed = flag("impossible", impossible), whole_number("seed", seed)
        self._book, files = _read_package(Path(data_dir or _installed_folder()))
        self._tasks = {name: task for split in files.values() for name, task in split.items()}
        splits = with_tuning({split: list(tasks) for split, tasks in files.items()})
        small = splits["val.small"] + splits["test.small"]
        splits["proplay"] = [t for kind in _SOLVABLE for t in small if self._tasks[t].kind == kind]
        self._splits = {
            split: [task for task in tasks if impossible or self._tasks[task].kind in _SOLVABLE]
            for split, tasks in splits.items()
        }
        count = whole_number("generated", generated, 0, _MAX_GENERATED)
        self._generated = dict.fromkeys(f"GENERATED{number}" for number in range(count))
        self._splits["train"] += self._generated
        self.splits = tuple(self._splits)
        self.instruction = _RULES + "\nimpossible: <why nothing here can make it>" * impossible
        self.stock_pieces = (
            *(f" {text.in_words(item)}" for item in self._book.stack_sizes),
            *(f"{word} {slot}" for word in ("", " from", " to") for slot in text.SLOTS),
        )

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(self._splits[split])

    def start(self, task: str) -> CraftingGame:
        return CraftingGame(self._book, self._task(task), self._impossible)

    def is_rejection(self, observation: str) -> bool:
        return observation.startswith(text.REJECTIONS)

    def rejects(self, before: str, action: str, after: str) -> bool:
        return before == after or self.is_rejection(after)

    def condense(self, observation: str) -> str:
        return text.condense(observation)

    def facts(self, observation: str) -> frozenset[str]:
        if self.is_rejection(observation):
            return REJECTED
        if observation == text.STOPPED:
            return frozenset({"stopped"})
        stacks = text.stacks(observation).items()
        return frozenset(f"{quantity} {item} in {slot}" for slot, (item, quantity) in stacks)

    def echo(self, observation: str, action: str) -> str:
        """Carries the items over unchanged, since it knows no recipe."""
        try:
            transfer = text.parse(action, self._impossible)
        except text.UnreadableError:
            return observation
        if not transfer:
            return text.STOPPED
        stacks, moved = text.stacks(observation), transfer.quantity
        source, destination = text.SLOTS[transfer.source], text.SLOTS[transfer.destination]
        item, held = stacks.get(source, ("nothing", 0))
        stacks[source] = item, held - moved
        stacks[destination] = item, stacks.get(destination, (item, 0))[1] + moved
        return ":" + "".join(f" {item} {slot} {n}" for slot, (item, n) in stacks.items() if n > 0)

    def type_of_task(self, task: str) -> str:
        return "generated" if task in self._generated else self._task(task).kind

    def sound_steps(self, lost: Played) -> int:
        """Once a random action has used up an ingredient, the expert can only give up."""
        return [*(step.action for step in lost.steps), text.GIVE_UP].index(text.GIVE_UP)

    def fingerprint(self) -> str:
        drawn = generate(self._book, random.Random(self._seed))
        contents = repr([self._tasks, self._book.making, drawn])
        return hashlib.sha256(contents.encode()).hexdigest()[:16]

    def figures(self, episodes: Sequence[Played], folder: Path) -> dict[str, Any]:
        """Success by the kind of task, and on all solvable ones."""
        rewards = collections.defaultdict(list)
        for episode in episodes:
            rewards[kind := self.type_of_task(episode.task_id)].append(episode.reward)
            if kind != "impossible":
                rewards["solvable"].append(episode.reward)
        return {f"{kind}_success_rate": statistics.fmean(x) for kind, x in sorted(rewards.items())}

    def _task(self, task: str) -> Task:
        if task in self._generated:
            return generate(self._book, random.Random(f"{self._seed}/{task}"))
        if task not in self._tasks:
            raise UserError(f"Unknown plancraft task {task!r}. An id looks like 'TEST0003'.")
        return self._tasks[task]


def _installed_folder() -> str:
    """Finds the package without importing it, so that none of its dependencies is needed."""
    if not ((spec := importlib.util.find_spec("plancraft")) and spec.submodule_search_locations):
        raise UserError(
            "plancraft needs the data in its package. Run: pip install --no-deps plancraft==0.4.9"
        )
    return spec.submodule_search_locations[0]


@functools.cache
def _read_package(folder: Path) -> tuple[RecipeBook, dict[str, dict[str, Task]]]:
    try:
        splits = {split: read_split(folder / "data" / f"{split}.json") for split in _FILES}
        return RecipeBook(folder / "environment"), splits
    except (OSError, ValueError, KeyError, msgspec.DecodeError) as error:
        raise UserError(
            f"{folder} is not the folder of the package plancraft 0.4.9: {error}. Leave out "
            "env.data_dir, and run: pip install --no-deps plancraft==0.4.9"
        ) from error
