"""The harness: it plays programs and fits roles for a method, and keeps costs and progress."""

import collections
import contextlib
import dataclasses
import functools
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from comap_jax import storage
from comap_jax.core import shards
from comap_jax.core.backends import Backend, NewEngine
from comap_jax.core.faults import Attempt, FaultMonitor
from comap_jax.core.shards import RolloutShard
from comap_jax.core.status import Status
from comap_jax.core.watching import SAMPLE_SIZE, watched
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import step_limit
from comap_jax.data.episodes import Episode
from comap_jax.data.packing import TrainingSet
from comap_jax.data.tasks import draw_tasks, seed_of
from comap_jax.data.trees import Example
from comap_jax.envs.bars import Bar
from comap_jax.envs.base import Environment
from comap_jax.errors import Stopped, UserError, shortened
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity
from comap_jax.inference.imagined import Imagined, real_game
from comap_jax.inference.requests import Costs, Program, T
from comap_jax.schema import Config, FitConfig
from comap_jax.training import stopping
from comap_jax.training.losses import Objective
from comap_jax.training.snapshots import PhaseCheckpointer
from comap_jax.types import Params, Record, RoleParams

_FAULT_CHARACTERS = 400
_WIDENING = 512  # Contexts grow by multiples of this, so that methods share compiled steps.


def capacity(config: Config, slots: int | None = None, extra_context: int = 0) -> Capacity:
    """Returns the shapes of an engine's cache and calls."""
    rollout, length = config.rollout, config.prompt.context_length + extra_context
    slots = slots or rollout.slots
    rows = min(rollout.rows, slots)
    return Capacity(slots, length, rows, rollout.chunk, rollout.guesses, rollout.attention)


class Progress:
    """The folders in which a stage's phases keep their work, if there is anywhere to keep it.

    A resumed stage runs from its start. Its phases find their folders, and do only what is left.
    """

    def __init__(self, folder: storage.Location | None = None) -> None:
        self._folder = folder
        self._uses: collections.Counter[str] = collections.Counter()
        self.replies = folder and folder.parent / "replies"
        """A server's replies, which all phases of the stage share."""

    def next_folder(self, phase: str) -> storage.Location | None:
        """Returns the folder for this use of a phase's name."""
        self._uses[phase] += 1
        return self._folder and self._folder / f"{phase}.{self._uses[phase]}"


@dataclasses.dataclass
class Harness:
    """What a method works with. Every host runs the same method, and gets the same results.

    The runner sets `stage`, `costs`, `log`, `keep`, `sample`, `status` and `progress` as it goes.
    """

    config: Config
    env: Environment
    backend: Backend
    demonstrations: Sequence[Episode] = ()
    stage: str = ""
    costs: Costs = dataclasses.field(default_factory=Costs)
    log: Callable[[Record], None] = lambda row: None
    """Adds a row of numbers, with a `phase`, to the run's metrics."""
    keep: Callable[[Record], None] = lambda memory: None
    """Stores what a method has learned in the evaluation that is under way."""
    progress: Progress = dataclasses.field(default_factory=Progress)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """What the environment has counted, on all hosts."""
    faults: dict[str, str] = dataclasses.field(default_factory=dict)
    """The cause, for each task whose game has failed twice."""
    last_costs: Costs = dataclasses.field(default_factory=Costs)
    """The costs of the latest `rollout`."""
    extra_context: int = 0
    warnings: list[str] = dataclasses.field(default_factory=list)
    """Those of this stage."""
    sample: Callable[[Sequence[Episode]], None] | None = None
    """Is offered a few episodes of each rollout, while the method trains."""
    status: Status = dataclasses.field(default_factory=Status)

    @property
    def chat(self) -> Chat:
        return self.backend.chat

    @property
    def max_steps(self) -> int:
        return step_limit(self.config, self.env)

    @functools.cached_property
    def imitable(self) -> list[Episode]:
        """The demonstrations that hold a step to imitate. A user's lost episodes hold none."""
        return [e for e in self.demonstrations if not all(step.random for step in e.steps)]

    def widen_context(self, tokens: int) -> None:
        """Lets requests be `tokens` longer than `prompt.context_length`."""
        context, limit = self.config.prompt.context_length, self.backend.max_positions
        if context + tokens > limit:
            raise UserError(
                f"{self.config.method.name} reads up to {tokens} tokens beyond "
                f"prompt.context_length ({context}), and the model has {limit} positions. "
                "Lower that, or the method's own limits on tokens."
            )
        self.extra_context = -(-tokens // _WIDENING) * _WIDENING

    @contextlib.contextmanager
    def playing(self, env: Environment) -> Iterator[None]:
        """For a while, its games are those of `env`: the real ones, or the imagined."""
        usual, self.env = self.env, env
        try:
            yield
        finally:
            self.env = usual

    def warn(self, text: str) -> None:
        """Tells the user, once in a stage, on the terminal and in the report."""
        if text not in self.warnings:
            self.warnings.append(text)
            Bar.write(f"warning: {self.stage}: {text}")

    def seed(self, *names: object) -> int:
        """Returns a seed that is keyed by the run's seed, the stage and what it is for."""
        return seed_of(self.config.seed, self.stage, *names)

    def training_tasks(self, count: int) -> list[tuple[str, int]]:
        """Draws this stage's (task, sample) pairs. No task repeats before all are drawn."""
        return draw_tasks(self.env.tasks("train"), count, self.seed("tasks"))

    def engines(
        self, params: RoleParams, slots: int | None = None
    ) -> contextlib.AbstractContextManager[NewEngine]:
        """Yields a maker of engines for these roles. An engine's caches are freed with it."""
        sizes = capacity(self.config, slots, self.extra_context)
        return self.backend.engines(params, sizes, self.progress.replies, alone=bool(slots))

    def slots(self, params: RoleParams) -> int:
        """Returns how many episodes a host plays at once with these roles."""
        sizes = capacity(self.config, None, self.extra_context)
        return sizes.slots * self.backend.replicas(params, sizes)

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
        """Runs a program on many tasks at once, and returns the results in order.

        A step that fails twice ends its episode as a loss, and a task that cannot start has no
        result. Both are named in `faults`. An outage is raised.

        Args:
            phase: Names the work in progress bars, metrics and checkpoints.
            params: The weights of the roles that the program asks.
            tasks: Pairs of a task and a sample's number, which together seed the episode.
            program: Plays one task, given its id and its first observation.
            result_type: What the program returns, so that it can be saved and sent to other hosts.
            privileged: Whether the program may fork its game and ask the expert.
            slots: Episodes in play at once on a host, in place of `rollout.slots` on each replica.
            start_env: If false, no game is started, and the first observation is empty.
        """
        stopping.stop_if_asked()
        folder = self.progress.next_folder(phase)
        size = self.config.checkpoint.episodes or 8 * self.slots(params)
        names, won = sorted({task for task, _ in tasks if self.sample}), list[bool]()
        sampled = random.Random(self.seed(names)).sample(names, min(SAMPLE_SIZE, len(names)))
        verb = "imagined winning" if isinstance(self.env, Imagined) else "won"

        def play(indices: Sequence[int]) -> RolloutShard[T]:
            start, engine, counted = time.monotonic(), new_engine(Costs()), dict(self.env.counts())
            shard: RolloutShard[T] = RolloutShard({}, engine.costs, 0.0)

            def run(programs: dict[int, Program[Any]]) -> Iterator[tuple[int, Any]]:
                order = list(programs)
                jobs = (scheduler.Job(programs[i], self.seed(*tasks[i])) for i in order)
                for i, value in scheduler.run(engine, jobs, privileged, _stop_if_asked, self.env):
                    yield order[i], value

            def see(episode: Episode) -> None:
                won.append(episode.success)
                self.status.success = f"{verb} {sum(won)} of {len(won)} in {phase}"
                if episode.task_id in sampled:
                    shard.samples.setdefault(episode.task_id, episode)

            def followed(task: str, observation: str) -> Program[T]:
                return watched(program(task, observation), task, observation, see)

            ids = {i: tasks[i][0] for i in indices}
            if start_env:
                attempts = self._monitor.play_all(ids, followed, run)
            else:
                ended = run({i: program(task, "") for i, task in ids.items()})
                attempts = ((i, Attempt((result,), None, False)) for i, result in ended)
            for i, (results, fault, _) in attempts:
                if results:
                    shard.results[i] = results[0]
                if fault:
                    shard.faults[i] = shortened(str(fault), _FAULT_CHARACTERS)
                    bar.write(f"{ids[i]} is lost: {shard.faults[i]}")
                bar.update(jax.process_count())
            shard.counts = {name: n - counted.get(name, 0) for name, n in self.env.counts().items()}
            shard.seconds = time.monotonic() - start
            return shard

        saved = shards.read(folder, result_type)
        stopping.stop_if_asked()  # No host saves a shard before all have read the earlier ones.
        earlier = sum(shard.seconds for shard in saved) / jax.process_count()
        done = sum(len(shard.results) for shard in saved)
        with (
            self.engines(params, slots) as new_engine,
            self._phase(phase, len(tasks), "episodes", lambda: earlier, done) as bar,
        ):
            played = shards.run_missing_shards(saved, len(tasks), size, play, folder, result_type)
            self.last_costs = Costs()
            for shard in played:
                self.last_costs.add(shard.costs)
                self.counts.update(shard.counts)
                self.faults.update({tasks[i][0]: cause for i, cause in shard.faults.items()})
            self.costs.add(self.last_costs)
        if self.sample:
            in_order = sorted(played, key=lambda shard: min(shard.results, default=0))
            samples = {task: e for shard in in_order for task, e in shard.samples.items()}
            self.sample([samples[task] for task in sampled if task in samples])
        results = {index: result for shard in played for index, result in shard.results.items()}
        return [results[index] for index in sorted(results)]

    def annotate(
        self,
        phase: str,
        params: RoleParams,
        items: Sequence[Any],
        program: Callable[[Any], Program[T]],
        result_type: type[T],
        sample: int = 0,
    ) -> list[T]:
        """Runs a program that needs no game on each item, batched and saved as a rollout is."""
        numbers = [(str(i), sample) for i in range(len(items))]
        return self.rollout(
            phase,
            params,
            numbers,
            lambda i, _: program(items[int(i)]),
            result_type,
            start_env=False,
        )

    def fit(
        self,
        phase: str,
        weights: Params,
        data: TrainingSet,
        loss: Objective,
        settings: FitConfig,
        reference: Params | None = None,
    ) -> Params:
        """Trains one role, with a fresh optimiser, and returns its new weights.

        With no data, the weights stay as they are.

        Args:
            phase: Names the work in progress bars, metrics and checkpoints.
            weights: Where the role starts.
            data: Examples, by episode and then by decision step.
            loss: Reads the examples' terms.
            settings: The epochs, batch size and learning rate.
            reference: Fixed weights that the loss reads as its teacher.
        """
        return self.fit_with_ema(phase, weights, data, loss, settings, reference, decay=1.0)[0]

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
        """Does as `fit`, and also returns a teacher that has followed the weights by an EMA."""
        stopping.stop_if_asked()
        before, total = self.costs.trained_tokens, settings.epochs * sum(map(len, data))
        if not total:
            print(f"warning: {self.stage} has nothing for {phase} to learn from.", file=sys.stderr)
            return weights, teacher
        folder, updates = self.progress.next_folder(phase), self.status.updates
        saver = PhaseCheckpointer(folder, self.config.checkpoint.seconds) if folder else None
        with (
            self._phase(
                phase, total, "steps", lambda: saver.earlier_seconds if saver else 0
            ) as bar,
            saver.closing() if saver else contextlib.nullcontext(),
        ):

            def report(row: Mapping[str, float]) -> None:
                self.costs.trained_tokens = before + int(row["tokens"])
                self.status.updates = updates + int(row["step"])
                self.status.loss = f"loss {row['loss']:.3f}"
                self.log({"phase": phase, **row})
                bar.update(row["decision_steps"] - bar.n)

            return self.backend.trainer.fit(
                weights, data, loss, settings, self.seed(phase), report, teacher, decay, saver
            )

    def gradients(
        self, phase: str, weights: Params, sets: Sequence[TrainingSet], loss: Objective
    ) -> Iterator[Params]:
        """Yields the gradient of a loss that reads no teacher, on each set of decision steps."""
        sizes = [sum(map(len, data)) for data in sets]
        with self._phase(phase, sum(sizes), "steps", lambda: 0) as bar:
            for data, size in zip(sets, sizes, strict=True):
                gradient, tokens = self.backend.trainer.gradient(weights, data, loss)
                self.costs.trained_tokens += tokens
                bar.update(size)
                yield gradient

    def nll(self, weights: Params, examples: Sequence[Sequence[Example]]) -> float | None:
        """Returns the weighted mean NLL of examples, given by episode; None if nothing counts."""
        return self.backend.trainer.nll(weights, examples)

    def on_one_curve(self) -> "Harness":
        """Returns a harness that numbers the updates of all its calls of `fit` through."""
        before = latest = 0

        def log(row: Record) -> None:
            nonlocal before, latest
            if "step" in row:
                latest = before + row["step"]
                row = row | {"step": latest}
            else:  # A phase's last row.
                before = latest
            self.log(row)

        return dataclasses.replace(self, log=log)

    @functools.cached_property
    def _monitor(self) -> FaultMonitor:
        return FaultMonitor(real_game(self.env), self.demonstrations)

    @contextlib.contextmanager
    def _phase(
        self, phase: str, total: int, unit: str, earlier: Callable[[], float], done: int = 0
    ) -> Iterator[Bar]:
        """Shows a progress bar, then logs the costs and the seconds, `earlier` ones included."""
        start, before = time.monotonic(), dataclasses.asdict(self.costs)
        with self.status.phase(self.stage, phase, total, unit, done) as bar:
            yield bar
        spent = {name: n - before[name] for name, n in dataclasses.asdict(self.costs).items()}
        seconds = earlier() + time.monotonic() - start
        self.log({"phase": phase, "seconds": seconds, unit: total, **spent})


def _stop_if_asked() -> None:
    if signal := stopping.asked():
        raise Stopped(signal)
