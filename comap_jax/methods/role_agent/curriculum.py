"""Role-Agent's memory of failures, and the tasks that it puts back into play."""

import random
from collections.abc import Container, Sequence
from typing import NamedTuple

from comap_jax.methods.role_agent.config import RoleAgentConfig
from comap_jax.types import Record

_OWN, _RETRIEVED = 0.15, 0.35
_FORGOTTEN = 0.01


class Failure(NamedTuple):
    """The analysis of one lost episode."""

    task: str
    type: str
    explanation: str
    step: int | None
    """After which it could no longer be won, counted from 1."""
    lesson: str
    query: str


class Finding(NamedTuple):
    """The diagnosis of one lost episode, with the tasks that were retrieved for it."""

    failure: Failure
    alike: list[str]
    """Other tasks that failed for the same cause."""


class Curriculum(NamedTuple):
    """The latest failures, and the decaying priorities by which tasks are drawn again."""

    failures: list[Failure]
    """Oldest first."""
    priorities: dict[str, float]

    def within(self, tasks: Container[str]) -> "Curriculum":
        """A run may inherit its memory from one with other tasks, even some that it holds out."""
        failures = [failure for failure in self.failures if failure.task in tasks]
        return Curriculum(failures, {t: p for t, p in self.priorities.items() if t in tasks})

    def draw(self, count: int, rng: random.Random) -> list[str]:
        """Returns up to `count` different tasks, each next one in proportion to its priority."""
        keys = {task: rng.expovariate(p) for task, p in sorted(self.priorities.items())}
        return sorted(keys, key=keys.__getitem__)[:count]

    def after(self, findings: Sequence[Finding], settings: RoleAgentConfig) -> "Curriculum":
        """Priorities fade, and then each failure raises its own task's and those retrieved."""
        priorities = {task: p * settings.decay for task, p in self.priorities.items()}
        for failure, alike in findings:
            for task, gain in (failure.task, _OWN), *((other, _RETRIEVED) for other in alike):
                priorities[task] = priorities.get(task, 0.0) + gain
        failures = [*self.failures, *(finding.failure for finding in findings)][-settings.memory :]
        return Curriculum(failures, {task: p for task, p in priorities.items() if p >= _FORGOTTEN})

    def to_json(self) -> Record:
        return {"failures": [f._asdict() for f in self.failures], "priorities": self.priorities}
