"""The benchmark's tasks, and their splits by two schemes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from comap_jax.errors import UserError, is_bad_path, unknown

T = TypeVar("T")

VARIATIONS = {
    "boil": 30,
    "change-the-state-of-matter-of": 30,
    "chemistry-mix": 32,
    "chemistry-mix-paint-secondary-color": 36,
    "chemistry-mix-paint-tertiary-color": 36,
    "find-animal": 300,
    "find-living-thing": 300,
    "find-non-living-thing": 300,
    "find-plant": 300,
    "freeze": 30,
    "grow-fruit": 126,
    "grow-plant": 126,
    "identify-life-stages-1": 14,
    "identify-life-stages-2": 10,
    "inclined-plane-determine-angle": 168,
    "inclined-plane-friction-named-surfaces": 1386,
    "inclined-plane-friction-unnamed-surfaces": 162,
    "lifespan-longest-lived": 125,
    "lifespan-longest-lived-then-shortest-lived": 125,
    "lifespan-shortest-lived": 125,
    "measure-melting-point-known-substance": 436,
    "measure-melting-point-unknown-substance": 300,
    "melt": 30,
    "mendelian-genetics-known-plant": 120,
    "mendelian-genetics-unknown-plant": 480,
    "power-component": 20,
    "power-component-renewable-vs-nonrenewable-energy": 20,
    "test-conductivity": 900,
    "test-conductivity-of-unknown-substances": 600,
    "use-thermometer": 540,
}
SHORT = tuple(name for name in VARIATIONS if name.startswith(("find-", "lifespan-")))
_TUNING_ONE_IN = 11  # A prime, since variations cycle through colours, rooms and substances.


class Task(NamedTuple):
    """One variation of a type of task, written as `name/variation`."""

    name: str
    variation: int

    def __str__(self) -> str:
        return f"{self.name}/{self.variation}"


def parse(task: str) -> Task:
    match = re.fullmatch(r"(.*)/(0|[1-9][0-9]{0,8})", task)
    if not match:
        raise UserError(f"Unknown ScienceWorld task {task!r}: an id is like find-animal/12.")
    name, variation = match[1], int(match[2])
    if name not in VARIATIONS:
        raise unknown("ScienceWorld task", name, VARIATIONS)
    if variation >= VARIATIONS[name]:
        raise UserError(
            f"Unknown ScienceWorld task {task!r}: its variations are 0 to {VARIATIONS[name] - 1}."
        )
    return Task(name, variation)


def current_name(name: str) -> str:
    """Translates a name of the first release, such as `task-6-lifespan-(longest-lived)`."""
    return re.sub(r"^task-\w+-|[()]", "", name).replace("mendellian", "mendelian")


def chosen(task_types: str | Sequence[str] | None) -> set[str]:
    """Returns the task names that the option `task_types` stands for."""
    names: set[str] = set()
    for name in [task_types] if isinstance(task_types, str) else task_types or VARIATIONS:
        if name != "short" and name not in VARIATIONS:
            raise unknown("ScienceWorld task", name, ["short", *VARIATIONS])
        names.update(SHORT if name == "short" else [name])
    return names


def official_splits() -> dict[str, list[Task]]:
    """Cuts each task's variations as the simulator does: a half, a quarter, and the rest."""
    splits: dict[str, list[Task]] = {"train": [], "dev": [], "test": []}
    for name, count in VARIATIONS.items():
        tasks, quarter = [Task(name, variation) for variation in range(count)], count // 4
        splits["train"] += tasks[: 2 * quarter]
        splits["dev"] += tasks[2 * quarter : 3 * quarter]
        splits["test"] += tasks[3 * quarter :]
    return _with_tuning(splits)


def eto_splits(folder: Path) -> dict[str, list[Task]]:
    splits = {}
    for split in "train", "dev", "test":
        path = folder / f"{split}_indices.json"
        pairs = _read(path, list[tuple[str, int]])
        try:
            splits[split] = sorted({parse(f"{current_name(name)}/{n}") for name, n in pairs})
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
    return _with_tuning(splits)


def eto_step_limits(folder: Path, splits: dict[str, list[Task]]) -> dict[str, int]:
    path = folder / "max_steps.json"
    limits = {current_name(name): limit for name, limit in _read(path, dict[str, int]).items()}
    for name in sorted({task.name for tasks in splits.values() for task in tasks}):
        if limits.get(name, 0) < 1:
            raise UserError(f"{path} must give {name} a step limit of 1 or more.")
    return limits


def _with_tuning(splits: dict[str, list[Task]]) -> dict[str, list[Task]]:
    """Holds out training tasks that no evaluation uses: neither this scheme's nor the official."""
    evaluated = {*splits["dev"], *splits["test"]}
    tuning = {
        task
        for task in splits["train"]
        if task.variation % _TUNING_ONE_IN == 3
        and task.variation < VARIATIONS[task.name] // 4 * 2
        and task not in evaluated
    }
    train = [task for task in splits["train"] if task not in tuning]
    return {"train": train, "tuning": sorted(tuning), "dev": splits["dev"], "test": splits["test"]}


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        is_outage = isinstance(error, OSError) and not is_bad_path(error)
        raise (OSError if is_outage else UserError)(
            f"Cannot read {path} ({error}). env.data_dir is ETO's eval_agent/data/sciworld."
        ) from None
