"""A harness that does a little of each phase, times it, and counts what a run would do of it.

The method's real stages run on it. A phase is played once, for one batch of short episodes, whose
results are repeated to the number asked for. So every later phase sees data of its true size.
Amounts of work never follow from a clock, so several hosts stay in step.
"""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from comap_jax.core import (
    Act,
    Episode,
    FitConfig,
    Generate,
    Harness,
    Params,
    Program,
    Record,
    RoleParams,
    Start,
    Tokens,
)
from comap_jax.data.packing import TrainingSet
from comap_jax.errors import UserError
from comap_jax.inference.requests import Reply, T
from comap_jax.training.losses import Objective
from comap_jax.training.stopwatch import Compilation

STEPS = 8
"""The most that are played of an episode."""
UPDATES = 4
"""The fewest that are timed of each phase."""


class Work(NamedTuple):
    """The decision steps of one call. Those of `episodes` grow with the episodes' length."""

    stage: str
    phase: str
    steps: float = 0
    episodes: float = 0


@dataclasses.dataclass
class Measurements:
    """What a trial gathers as it runs: timings, amounts of work, first losses and replies."""

    compilation: Compilation
    rates: dict[str, float] = dataclasses.field(default_factory=dict)
    """The seconds of one decision step, by phase."""
    first_losses: dict[str, Record] = dataclasses.field(default_factory=dict)
    work: list[Work] = dataclasses.field(default_factory=list)
    results: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    replies: list[tuple[str, Reply]] = dataclasses.field(default_factory=list)
    """Each with its request's purpose."""
    played: dict[Tokens, float] = dataclasses.field(default_factory=dict)
    """For each prompt of a played step, the share of an episode that the step is."""


@dataclasses.dataclass(kw_only=True)
class TrialHarness(Harness):
    """Every phase starts from the weights that it is given. What its updates learn is dropped."""

    found: Measurements

    def rollout(
        self,
        phase: str,
        params: RoleParams,
        tasks: Sequence[tuple[str, int]],
        program: Callable[[str, str], Program[T]],
        result_type: type[T],
        privileged: bool = False,
        slots: int | None = None,
        start_env: bool = True,
    ) -> list[T]:
        if not tasks:
            return []
        name, found = self._name(phase), self.found
        if name not in found.results:
            batch = tasks[: self.slots(params) * jax.process_count()]
            steps, prompts = list[None](), list[Tokens]()

            def watched(task: str, observation: str) -> Program[T]:
                return self._watched(program(task, observation), steps, prompts)

            with self._timing(name, "rollout.slots or rollout.rows"):
                found.results[name] = super().rollout(
                    phase, params, batch, watched, result_type, privileged, slots, start_env
                )
            length = len(steps) * jax.process_count() / len(batch) or STEPS
            found.rates[name] /= len(batch) * length
            found.played |= dict.fromkeys(prompts if start_env else (), 1 / length)
        work = {"episodes": len(tasks)} if start_env else {"steps": len(tasks) * STEPS}
        found.work.append(Work(self.stage, name, **work))
        repeated = zip(itertools.cycle(found.results[name]), tasks)
        return [_as_of(task, result) if start_env else result for result, (task, _) in repeated]

    def fit_with_ema(
        self,
        phase: str,
        weights: Params,
        data: TrainingSet,
        loss: Objective,
        settings: FitConfig,
        teacher: Params | None,
        decay: float,
    ) -> tuple[Params, Params | None]:
        """Warms up on one batch, then times several. `train.fill_rows` makes them larger."""
        name, found, steps = self._name(phase), self.found, settings.batch_size
        once = FitConfig(1, settings.batch_size, settings.learning_rate)
        while any(data) and name not in found.results:
            with self._timing(name, "train.rows, train.row_length or train.loss_chunk") as rows:
                some = _first_steps(data, steps)
                super().fit_with_ema(phase, weights, some, loss, once, teacher, decay)
            found.rates[name] /= steps
            first, *_, last = [row for row in rows if "loss" in row] * 2
            found.first_losses.setdefault(name, {t: first[t] for t in loss.terms if first.get(t)})
            if last["step"] >= UPDATES:
                found.results[name] = []
            steps = math.ceil(steps * UPDATES / last["step"])
        shares = [found.played.get(step[0].history, 0) for episode in data for step in episode]
        work = settings.epochs * shares.count(0), settings.epochs * sum(shares)
        found.work += [Work(self.stage, name, *work)] if shares else []
        return weights, teacher

    def gradients(
        self, phase: str, weights: Params, sets: Sequence[TrainingSet], loss: Objective
    ) -> Iterator[Params]:
        name, found = self._name(phase), self.found
        if sets and name not in found.results:
            with self._timing(name, "train.rows, train.row_length or train.loss_chunk"):
                found.results[name] = list(super().gradients(phase, weights, sets[:1], loss))
            found.rates[name] /= sum(map(len, sets[0]))
        found.work += [Work(self.stage, name, episodes=len(data)) for data in sets]
        return (found.results[name][0] for _ in sets)

    def warn(self, text: str) -> None:
        """Its episodes are short and repeated, so a method's findings on them mean nothing."""

    def nll(self, weights: Params, examples: object) -> None:
        return None

    def _name(self, phase: str) -> str:
        """All rounds count as one stage, and all splits as one."""
        stage = re.sub(r"_\d+$", "", self.stage)
        return f"{stage}: {'evaluation, ' * ('/' in phase)}{phase.rpartition('/')[2]}"

    def _watched(self, program: Program[T], steps: list[None], prompts: list[Tokens]) -> Program[T]:
        """Ends each game after `STEPS`. Its forks play on to the real limit, at their real cost."""
        answer: Any = None
        left = STEPS
        while True:
            try:
                request = program.send(answer)
            except StopIteration as end:
                return end.value
            if isinstance(request, Generate):  # An untrained head might ask for no reflection.
                answer = yield request._replace(min_head=-1.0) if request.purpose else request
                self.found.replies.append((request.purpose, answer))
                prompts.append(request.prompt)
                continue
            answer = yield request
            left = STEPS if isinstance(request, Start) else left
            if isinstance(request, Act) and request.game is None:
                steps.append(None)
                if not (left := left - 1):
                    answer = dataclasses.replace(answer, done=True, truncated=not answer.done)

    @contextlib.contextmanager
    def _timing(self, name: str, memory_keys: str) -> Iterator[list[Record]]:
        """Sets the phase's rate to its seconds, less any compilation. Yields its metrics."""
        rows: list[Record] = []
        compilation, self.log = self.found.compilation, rows.append
        before = compilation.seconds
        try:
            yield rows
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise UserError(
                f"The devices ran out of memory in `{name}`. Lower {memory_keys}, or use more "
                f"devices.\n{str(error).splitlines()[0]}"
            ) from error
        seconds = sum(row.get("seconds", 0) for row in rows)
        self.found.rates[name] = max(seconds - (compilation.seconds - before), 0)


def batch_size(harness: Harness) -> int:
    return harness.config.rollout.slots * jax.process_count()


def _first_steps(data: TrainingSet, count: int) -> TrainingSet:
    """Returns `count` decision steps, repeating episodes if there are too few."""
    chosen, episodes = [], itertools.cycle(filter(None, data))
    while count:
        chosen.append(next(episodes)[:count])
        count -= len(chosen[-1])
    return chosen


def _as_of(task: str, result: Any) -> Any:
    """Returns a program's result, with the episodes in it renamed to another task's."""
    if isinstance(result, Episode):
        return dataclasses.replace(result, task_id=task)
    if isinstance(result, list) or hasattr(result, "_make"):
        return getattr(result, "_make", list)(_as_of(task, part) for part in result)
    return result
