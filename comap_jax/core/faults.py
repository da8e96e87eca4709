"""Tells a task that fails from an outage of its environment.

An episode that meets a fault is played again, with the same samples. If it meets one again while
the environment still works, it is lost. If the environment does not work, the run stops.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple

from comap_jax.data.episodes import Episode
from comap_jax.data.tasks import seed_of
from comap_jax.endpoint import Unreachable
from comap_jax.envs.base import Environment, Game, Outcome
from comap_jax.envs.starting import Defect
from comap_jax.errors import EnvFault
from comap_jax.inference.requests import Act, Program, Start, T

_GAME_OVER = Outcome("", 0.0, done=True, success=False, truncated=True)
_CHECK_EVERY = 8  # Faults. Each may be a time-out, so an outage must not wait for a whole pass.
_PROBES = 3


class Attempt(NamedTuple, Generic[T]):
    """One play of a task. `result` is empty if a fault kept its program from ending."""

    result: tuple[T, ...]
    fault: EnvFault | None
    started: bool


class FaultMonitor:
    """Plays tasks with one retry, and checks the environment by repeating what has worked."""

    def __init__(self, env: Environment, demonstrations: Sequence[Episode] = ()) -> None:
        self._env, self._demonstrations = env, demonstrations
        self._worked: tuple[str, str] | None = None
        """A task and a first action to which its game has answered."""

    def play_all(
        self,
        tasks: dict[int, str],
        program: Callable[[str, str], Program[T]],
        run: Callable[[dict[int, Program[Attempt[T]]]], Iterable[tuple[int, Attempt[T]]]],
    ) -> Iterator[tuple[int, Attempt[T]]]:
        """Yields each task's last attempt, by its index. Raises `EnvFault` in an outage.

        Args:
            tasks: The task of each index.
            program: Plays a task from its first observation.
            run: Runs programs, by index, and yields their results as they end.
        """
        failed: dict[int, Attempt[T]] = {}
        for i, attempt in run({i: self._attempt(program, t, False) for i, t in tasks.items()}):
            if not attempt.fault:
                yield i, attempt
                continue
            failed[i] = attempt
            if len(failed) % _CHECK_EVERY == 0 and self._worked and not self._works(attempt):
                raise _outage(attempt)
        if not failed:
            return

        worked_before = self._works(*failed.values())
        again = dict(run({i: self._attempt(program, tasks[i], True) for i in sorted(failed)}))
        lost = [attempt for attempt in again.values() if attempt.fault]
        is_cut_off = any(isinstance(attempt.fault, Unreachable) for attempt in lost)
        if lost and (is_cut_off or not (worked_before and self._works(*lost))):
            raise _outage(lost[-1])
        broken = [attempt for attempt in lost if not _may_be_the_agents(attempt)]
        if len(broken) > max(len(tasks) // 4, 1):
            raise _outage(broken[-1])
        yield from again.items()

    def _attempt(
        self, program: Callable[[str, str], Program[T]], task: str, is_last: bool
    ) -> Program[Attempt[T]]:
        """In the last attempt, a step that fails ends its game as a loss."""
        try:
            observation = yield Start(task)
        except EnvFault as fault:
            return Attempt((), fault, started=False)
        met: EnvFault | None = None
        answer: Any = None
        is_first = True
        with contextlib.closing(program(task, observation)) as playing:
            while True:
                try:
                    request = playing.send(answer)
                except StopIteration as end:
                    return Attempt((end.value,), met, started=True)
                try:
                    answer = yield request
                except EnvFault as fault:
                    if not (is_last and isinstance(request, Act)):
                        return Attempt((), fault, started=True)
                    answer, met = _GAME_OVER, met or fault
                if is_first and isinstance(request, Act) and request.game is None:
                    self._worked = self._worked if met else (task, request.action)
                    is_first = False

    def _works(self, *failed: Attempt[Any]) -> bool:
        """Whether some game starts and, if any of the `failed` did, takes a valid action."""
        must_step = any(attempt.started for attempt in failed)
        for task, action in self._probes():
            with contextlib.suppress(EnvFault), contextlib.closing(self._env.start(task)) as game:
                if (action := action or self._valid_action(game)) is not None:
                    game.step(action)
                if action is not None or not must_step:
                    return True
        return False

    def _probes(self) -> Sequence[tuple[str, str | None]]:
        if self._worked:
            return [self._worked] * 2
        tasks = self._env.tasks("train")
        shown = {e.task_id: e.steps[0].action for e in self._demonstrations if e.steps}
        tasks = sorted(tasks, key=lambda task: (task not in shown, seed_of(task)))
        return [(task, shown.get(task)) for task in tasks[:_PROBES]]

    def _valid_action(self, game: Game) -> str | None:
        if self._env.has_expert:
            return game.expert_action()
        return next(iter(game.admissible_actions()), None) if self._env.lists_actions else None


def _may_be_the_agents(attempt: Attempt[Any]) -> bool:
    """Whether a game's own code raised on an action, as opposed to a network or a time-out."""
    return attempt.started and isinstance(attempt.fault, Defect)


def _outage(attempt: Attempt[Any]) -> EnvFault:
    return EnvFault(f"The environment keeps failing; the same command resumes. {attempt.fault}")
