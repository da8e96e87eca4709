"""Follows any program as it plays, to count its wins and to keep a few of its episodes."""

import contextlib
from collections.abc import Callable
from typing import Any

from comap_jax.data.episodes import Episode, Step
from comap_jax.inference.requests import Act, Program, Start, T

SAMPLE_SIZE = 16
"""The training episodes that are kept of a stage."""


def watched(
    program: Program[T], task: str, observation: str, see: Callable[[Episode], None]
) -> Program[T]:
    """Runs `program`, and then shows `see` its last game, if it has stepped one."""
    steps, reward, success = list[Step](), 0.0, False
    answer: Any = None
    with contextlib.closing(program):
        while True:
            try:
                request = program.send(answer)
            except StopIteration as end:
                result = end.value
                break
            answer = yield request
            if isinstance(request, Start):
                task, observation, steps, reward = request.task, answer, [], 0.0
            elif isinstance(request, Act) and request.game is None:
                steps.append(Step(request.action, answer.observation))
                reward, success = reward + answer.reward, answer.success
    if steps:  # The program's own account also says how each action was chosen.
        plain = Episode(task, success, reward, observation, tuple(steps))
        see(result if isinstance(result, Episode) else plain)
    return result
