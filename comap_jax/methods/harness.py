"""What every method works with: it plays programs and fits roles, with costs and progress kept."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import tqdm
from ml_collections import ConfigDict

from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Episode
from comap_jax.data.packing import Lessons
from comap_jax.data.tasks import draw_tasks, seed_of
from comap_jax.envs.base import Environment
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Costs, Program, T
from comap_jax.model.transformer import Transformer, Variables
from comap_jax.training.checkpoints import State
from comap_jax.training.losses import Objective
from comap_jax.training.mesh import on_first_device
from comap_jax.training.trainer import Trainer
from comap_jax.workdir import Record


def step_limit(config: ConfigDict, env: Environment) -> int:
    return config.env.max_steps or env.max_steps


@dataclasses.dataclass
class Harness:
    """The runner sets `stage`, `costs` and `log` as it goes."""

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

    @property
    def max_steps(self) -> int:
        return step_limit(self.config, self.env)

    def seed(self, *names: object) -> int:
        """Every random choice is keyed by the run's seed, the stage and what it is for."""
        return seed_of(self.config.seed, self.stage, *names)

    def training_tasks(self, count: int) -> list[tuple[str, int]]:
        return draw_tasks(self.env.tasks("train"), count, self.seed("tasks"))

    def engine(self, state: State, slots: int | None = None) -> Engine:
        """Returns an engine for the roles of `state`. Its caches are freed with it."""
        rollout, length = self.config.rollout, self.config.prompt.context_length
        slots = slots or rollout.slots
        capacity = Capacity(slots, length, min(rollout.rows, slots), rollout.chunk, rollout.guesses)
        roles = {role: on_first_device({**self.frozen, **w}) for role, w in state.items()}
        return Engine(self.model, roles, capacity, self.chat.stop_ids, self.costs)

    def play(
        self,
        phase: str,
        state: State,
        tasks: Sequence[tuple[str, int]],
        program: Callable[[str, str], Program[T]],
        privileged: bool = False,
    ) -> list[T]:
        """Runs `program(task, first observation)` on each (task, sample); results are in order."""

        def jobs() -> Iterable[scheduler.Job[T]]:
            for task, sample in tasks:
                game = self.env.start(task)
                yield scheduler.Job(program(task, game.observation), self.seed(task, sample), game)

        results = {}
        with self._phase(phase, len(tasks), "episodes") as bar:
            for index, result in scheduler.run(self.engine(state), jobs(), privileged):
                results[index] = result
                bar.update()
        return [results[index] for index in range(len(tasks))]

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
        before = self.costs.trained_tokens
        with self._phase(phase, settings.epochs * sum(map(len, lessons)), "steps") as bar:

            def report(row: Mapping[str, float]) -> None:
                self.costs.trained_tokens = before + int(row["tokens"])
                self.log({"phase": phase, **row})
                bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                bar.update(row["decision_steps"] - bar.n)

            seed = self.seed(phase)
            return self.trainer.fit(
                weights, lessons, objective, settings, seed, report, teacher, decay
            )

    @contextlib.contextmanager
    def _phase(self, phase: str, total: int, unit: str) -> Iterator[tqdm.tqdm]:
        """Shows a progress bar, then logs the phase's time and costs."""
        start, before = time.monotonic(), dataclasses.asdict(self.costs)
        with tqdm.tqdm(
            total=total, desc=f"{self.stage}: {phase}", unit=f" {unit}", mininterval=1
        ) as bar:
            yield bar
        spent = {name: n - before[name] for name, n in dataclasses.asdict(self.costs).items()}
        self.log({"phase": phase, "seconds": time.monotonic() - start, unit: total, **spent})
