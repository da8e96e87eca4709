"""Tells a task that cannot start from an environment that cannot."""

import random
from collections.abc import Callable, Sequence
from typing import TypeVar

from comap_jax.errors import EnvFault, UserError

T = TypeVar("T")

_MAX_OUTAGES = 3  # Each may take a whole time-out.


class Defect(EnvFault):
    """A fault in code, data or settings. Unlike an outage, it does not pass with time."""


def first_started(start: Callable[[str], T], tasks: Sequence[str], tries: int = 100) -> T:
    """Returns `start(task)` for the first task, or else for one of `tries` from all over the list.

    If none starts, that is the user's mistake when every fault is a `Defect`, and else an outage.
    """
    faults: list[EnvFault] = []
    outages: list[EnvFault] = []
    sample = random.Random(0).sample(tasks, min(len(tasks), tries))
    for task in dict.fromkeys([tasks[0], *sample]):
        try:
            return start(task)
        except EnvFault as fault:
            faults.append(fault)
            if not isinstance(fault, Defect):
                outages.append(fault)
        if len(outages) == _MAX_OUTAGES:
            break
    kind, cause = (EnvFault, outages[0]) if outages else (UserError, faults[0])
    raise kind(f"No task starts, of {len(faults)} tried. {cause}") from cause
