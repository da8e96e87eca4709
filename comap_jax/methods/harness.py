"""What every method works with: it plays programs and fits roles, with costs and progress kept."""

import collections
import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import tqdm
from ml_collections import ConfigDict

from comap_jax import storage
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import replayable, step_limit
from comap_jax.data.episodes import Episode
from comap_jax.data.packing import Lessons
from comap_jax.data.tasks import draw_tasks, seed_of
from comap_jax.envs.base import Environment
from comap_jax.errors import Stopped, UserError, shortened
from comap_jax.evaluation.summary import printable
from comap_jax.inference import scheduler
from comap_jax.inference.answers import AnsweringEngine
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Costs, Program, T
from comap_jax.methods import waves
from comap_jax.methods.faults import Attempt, FaultMonitor
from comap_jax.model.transformer import Transformer, Variables
from comap_jax.training import stopping
from comap_jax.training.checkpoints import State
from comap_jax.training.losses import Objective
from comap_jax.training.mesh import hand_over, local_mesh
from comap_jax.training.snapshots import Snapshots
from comap_jax.training.trainer import Trainer
from comap_jax.workdir import Record

_FAULT_CHARACTERS = 400
_WIDENING = 512  # Contexts grow by multiples of this, so that methods share compiled steps.


def capacity(config: ConfigDict, slots: int | None = None) -> Capacity:
    rollout, length = config.rollout, config.prompt.context_length
    slots = slots or rollout.slots
    return Capacity(slots, length, min(rollout.rows, slots), rollout.chunk, rollout.guesses)


class Progress:
    """Gives each phase a folder for its work, if there is anywhere to keep it.

    A resumed stage runs from its start. Its phases find their folders, and do only what is left.
    """

    def __init__(self, folder: storage.Location | None = None) -> None:
        self._folder = folder
        self._uses: collections.Counter[str] = collections.Counter()

    def next_folder(self, phase: str) -> storage.Location | None:
        self._uses[phase] += 1
        return self._folder and self._folder / f"{phase}.{self._uses[phase]}"

    def stage_folder(self, name: str) -> storage.Location | None:
        """Returns a folder that all phases of the stage share, whatever their settings."""
        return self._folder and self._folder.parent / name


@dataclasses.dataclass
class Harness:
    """The runner sets `stage`, `costs`, `log`, `keep` and `progress` as it goes.

    Every host runs the same method, and gets the same results from `play` and `fit`.
    """

    config: ConfigDict
    env: Environment
    chat: Chat
    model: Transformer
    frozen: Variables
    trainer: Trainer
    demonstrations: Sequence[Episode] = ()
    stage: str = ""
    costs: Costs = dataclasses.field(default_factory=Costs)
    log: Callable[[Record], None] = lambda row: None
    progress: Progress = dataclasses.field(default_factory=Progress)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """What the environment has counted, on all hosts."""
    faults: dict[str, str] = dataclasses.field(default_factory=dict)
    """The cause, for each task whose game has failed twice."""
    last_costs: Costs = dataclasses.field(default_factory=Costs)
    """Of the latest call of `play`."""
    extra_context: int = 0
    keep: Callable[[Record], None] = lambda memory: None
    """Stores what a method has learned in the evaluation that is under way."""

    @property
    def max_steps(self) -> int:
        return step_limit(self.config, self.env)

    def widen_context(self, tokens: int) -> None:
        """Lets requests be `tokens` longer than `prompt.context_length`."""
        context, limit = self.config.prompt.context_length, self.model.arch.max_positions
        if context + tokens > limit:
            raise UserError(
                f"{self.config.method.name} reads up to {tokens} tokens beyond "
                f"prompt.context_length ({context}), and the model has {limit} positions. "
                "Lower that, or the method's own limits on tokens."
            )
        self.extra_context = -(-tokens // _WIDENING) * _WIDENING

    def seed(self, *names: object) -> int:
        """Every random choice is keyed by the run's seed, the stage and what it is for."""
        return seed_of(self.config.seed, self.stage, *names)

    def training_tasks(self, count: int) -> list[tuple[str, int]]:
        return draw_tasks(self.env.tasks("train"), count, self.seed("tasks"))

    @functools.cached_property
    def scripts(self) -> dict[str, Episode]:
        """The demonstrations that stand in for the expert, by task, if any do."""
        asks = self.env.has_expert and not self.config.reflection_init.replay
        return {} if asks else replayable(self.demonstrations, self.env)

    @functools.cached_property
    def imitable(self) -> list[Episode]:
        """The demonstrations that hold a step to imitate. Lost episodes of a user's have none."""
        return [e for e in self.demonstrations if not all(step.random for step in e.steps)]

    def expert_tasks(self, count: int) -> list[tuple[str, int]]:
        """Training tasks that the expert, or else one of `scripts`, can lead through."""
        return draw_tasks(list(self.scripts) or self.env.tasks("train"), count, self.seed("tasks"))

    def engine(self, state: State, slots: int | None = None) -> Engine:
        """Returns an engine for the roles of `state`. Its caches are freed with it."""
        return self._engines(state, slots)(self.costs)

    def play(
        self,
        phase: str,
        state: State,
        tasks: Sequence[tuple[str, int]],
        program: Callable[[str, str], Program[T]],
        privileged: bool = False,
        kind: type[T] | None = None,
        slots: int | None = None,
        games: bool = True,
    ) -> list[T]:
        """Runs `program(task, first observation)` on each (task, sample); results are in order.

        `kind` is their type. Without it they can be neither saved nor shared between hosts.
        A step that fails twice ends its episode as a loss, and a task that cannot start has no
        result. Both are named in `faults`. An outage is raised.
        `slots` takes the place of `rollout.slots`. Without `games` no task is started, and the
        first observation is empty.
        """
        if kind is None and jax.process_count() > 1:
            raise ValueError("On several hosts, play() needs the kind of its results.")
        stopping.stop_if_asked()
        folder, new_engine = self.progress.next_folder(phase), self._engines(state, slots)
        size = self.config.checkpoint.episodes or 8 * self.config.rollout.slots

        def play_wave(indices: Sequence[int]) -> waves.Wave[T]:
            start, engine, counted = time.monotonic(), new_engine(Costs()), dict(self.env.counts())
            wave: waves.Wave[T] = waves.Wave({}, engine.costs, 0.0)

            def run(programs: dict[int, Program[Any]]) -> Iterator[tuple[int, Any]]:
                order = list(programs)
                jobs = (scheduler.Job(programs[i], self.seed(*tasks[i])) for i in order)
                for i, value in scheduler.run(
                    engine, jobs, privileged, _give_up_if_asked, self.env
                ):
                    yield order[i], value

            ids = {i: tasks[i][0] for i in indices}
            if games:
                attempts = self._monitor.play_all(ids, program, run)
            else:
                ended = run({i: program(task, "") for i, task in ids.items()})
                attempts = ((i, Attempt((result,), None, False)) for i, result in ended)
            for i, (results, fault, _) in attempts:
                if results:
                    wave.results[i] = results[0]
                if fault:
                    wave.faults[i] = shortened(str(fault), _FAULT_CHARACTERS)
                    bar.write(printable(f"{ids[i]} is lost: {wave.faults[i]}"), file=sys.stderr)
                bar.update(jax.process_count())
            wave.counts = {name: n - counted.get(name, 0) for name, n in self.env.counts().items()}
            wave.seconds = time.monotonic() - start
            return wave

        saved = waves.read(folder, kind) if kind else []
        stopping.stop_if_asked()  # No host saves a wave before all have read the earlier ones.
        earlier = sum(wave.seconds for wave in saved) / jax.process_count()
        with self._phase(phase, len(tasks), "episodes", lambda: earlier) as bar:
            bar.update(sum(len(wave.results) for wave in saved))
            if kind:
                played = waves.play_the_rest(saved, len(tasks), size, play_wave, folder, kind)
            else:
                played = [play_wave(range(len(tasks)))]
            self.last_costs = Costs()
            for wave in played:
                self.last_costs.add(wave.costs)
                self.counts.update(wave.counts)
                self.faults.update({tasks[i][0]: cause for i, cause in wave.faults.items()})
            self.costs.add(self.last_costs)
        results = {index: result for wave in played for index, result in wave.results.items()}
        return [results[index] for index in sorted(results)]

    def fit(
        self,
        phase: str,
        weights: Variables,
        lessons: Lessons,
        objective: Objective,
        settings: ConfigDict,
        teacher: Variables | None = None,
        decay: float = 1.0,
    ) -> tuple[Variables, Variables | None]:
        """See `Trainer.fit`."""
        stopping.stop_if_asked()
        before, total = self.costs.trained_tokens, settings.epochs * sum(map(len, lessons))
        folder = self.progress.next_folder(phase)
        snapshots = Snapshots(folder, self.config.checkpoint.seconds) if folder else None
        with (
            self._phase(
                phase, total, "steps", lambda: snapshots.earlier_seconds if snapshots else 0
            ) as bar,
            snapshots.closing() if snapshots else contextlib.nullcontext(),
        ):

            def report(row: Mapping[str, float]) -> None:
                self.costs.trained_tokens = before + int(row["tokens"])
                self.log({"phase": phase, **row})
                bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                bar.update(row["decision_steps"] - bar.n)

            seed = self.seed(phase)
            return self.trainer.fit(
                weights, lessons, objective, settings, seed, report, teacher, decay, snapshots
            )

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
        return FaultMonitor(self.env, self.demonstrations)

    def _engines(self, state: State, slots: int | None = None) -> Callable[[Costs], Engine]:
        """Hands the weights over to this host's own mesh, once for all its engines."""
        model, mesh = self.model, self.trainer.mesh
        local = local_mesh(mesh, model.arch.kv_heads)
        frozen = hand_over(model, self.frozen, mesh, local)
        roles = {role: frozen | hand_over(model, w, mesh, local) for role, w in state.items()}
        sizes = capacity(self.config, slots)
        sizes = dataclasses.replace(sizes, length=sizes.length + self.extra_context)
        return lambda costs: AnsweringEngine(
            self.chat, model, roles, sizes, self.chat.stop_ids, costs, local
        )

    @contextlib.contextmanager
    def _phase(
        self, phase: str, total: int, unit: str, earlier: Callable[[], float]
    ) -> Iterator[tqdm.tqdm]:
        """Shows a progress bar, then logs the costs and the seconds, `earlier` ones included."""
        start, before = time.monotonic(), dataclasses.asdict(self.costs)
        with tqdm.tqdm(
            total=total, desc=f"{self.stage}: {phase}", unit=f" {unit}", mininterval=1, leave=None
        ) as bar:
            yield bar
        spent = {name: n - before[name] for name, n in dataclasses.asdict(self.costs).items()}
        seconds = earlier() + time.monotonic() - start
        self.log({"phase": phase, "seconds": seconds, unit: total, **spent})


def _give_up_if_asked() -> None:
    if signal := stopping.asked():
        raise Stopped(signal)
