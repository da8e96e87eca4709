"""Which tasks get played, and the randomness that goes with each."""

import hashlib
import random
from collections.abc import Sequence


def seed_of(*names: object) -> int:
    """Derives a 32-bit seed from what a random choice is for, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=4).digest())


def draw_tasks(tasks: Sequence[str], count: int, seed: int) -> list[tuple[str, int]]:
    """Returns `count` (task, sample) pairs, sorted. No task repeats before all have been drawn."""
    order = random.Random(seed).sample(tasks, min(count, len(tasks)))
    return sorted((order[i % len(order)], i // len(order)) for i in range(count))


def without_trial(task: str, mark: str | None) -> str:
    return task.partition(mark)[0] if mark else task


def fixed_subset(tasks: Sequence[str], count: int | None, mark: str | None = None) -> list[str]:
    """Returns at most `count` tasks from all over a split, the same ones for every run.

    With an environment's `trial_mark`, a task's trials are taken together.
    """
    chosen = set(sorted(tasks, key=lambda task: seed_of(without_trial(task, mark)))[:count])
    return [task for task in tasks if task in chosen]


def tasks_hash(tasks: Sequence[str]) -> str:
    """Identifies a set of tasks, so that results on different ones are not taken as comparable."""
    return hashlib.sha256("\n".join(sorted(tasks)).encode()).hexdigest()[:16]
