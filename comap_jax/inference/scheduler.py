"""Runs many programs at once, so that their requests share batches."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple

from comap_jax.data.tasks import seed_of
from comap_jax.envs.base import Environment, Game
from comap_jax.errors import EnvFault
from comap_jax.inference.engine import Engine
from comap_jax.inference.imagined import Imagined
from comap_jax.inference.requests import Act, AskExpert, Costs, Fork, Generate, Program, Start, T


class Job(NamedTuple, Generic[T]):
    """A program, the seed of its samples, and its game, unless it asks to `Start` one."""

    program: Program[T]
    seed: int
    game: Game | None = None


@dataclasses.dataclass
class Seeds:
    """Each call gives the seed of an episode's next request."""

    seed: int
    requests: int = 0

    def __call__(self) -> int:
        self.requests += 1
        return seed_of(self.seed, self.requests - 1)


def run(
    engine: Engine,
    jobs: Iterable[Job[T]],
    privileged: bool = False,
    between_batches: Callable[[], None] = lambda: None,
    env: Environment | None = None,
) -> Iterator[tuple[int, T]]:
    """Yields the index and result of each job as it ends. Its slot goes to the next one at once.

    Only `privileged` programs may fork a game or ask its expert. With `env.workers`, programs wait
    for their games on threads while the engine serves the others. They are taken back in the order
    in which they left, whenever the engine lacks a full batch, so no batch depends on a clock.
    Imagined games wait until the engine is idle, and are then stepped together.
    """
    waiting = (_Player(i, job, job.game, env, privileged) for i, job in enumerate(jobs))
    players: dict[int, _Player] = {}
    away: collections.deque[tuple[int, Callable[[], Generate | Act | None]]] = collections.deque()
    acting: dict[int, tuple[Any, str]] = {}
    threads = concurrent.futures.ThreadPoolExecutor(env.workers) if env and env.workers else None

    def resume(slot: int, answer: Any = None) -> bool:
        """Sends off the slot's program, or else the next job. False if there is neither."""
        if player := players.get(slot) or next(waiting, None):
            players[slot], advance = player, functools.partial(player.advance, answer)
            away.append((slot, threads.submit(advance).result if threads else advance))
        return player is not None

    try:
        for slot in range(engine.capacity.slots):
            resume(slot)
        while players:
            while away and not (threads and engine.has_full_batch):
                slot, arrival = away.popleft()
                if isinstance(request := arrival(), Act):
                    acting[slot] = request.game or players[slot].game, request.action
                elif request:
                    engine.submit(slot, request, players[slot].next_seed())
                else:
                    player = players.pop(slot)
                    engine.costs.add(player.costs)
                    yield player.index, player.result
                    if resume(slot) and not threads:
                        away.rotate()  # There is nothing to wait for, so it keeps its turn.
            if engine.busy:
                between_batches()
                for slot, reply in engine.advance():
                    resume(slot, reply)
            elif acting and isinstance(env, Imagined):
                outcomes = env.step_all([*acting.values()], engine.costs)
                for slot, outcome in zip(acting, outcomes, strict=True):
                    resume(slot, outcome)
                acting.clear()
    finally:
        if threads:
            threads.shutdown(cancel_futures=True)
        for player in players.values():
            player.leave()


@dataclasses.dataclass
class _Player:
    """A job in play. It answers the requests that concern games."""

    index: int
    job: Job
    game: Game | None
    env: Environment | None
    privileged: bool
    costs: Costs = dataclasses.field(default_factory=Costs)
    result: Any = None

    def __post_init__(self) -> None:
        self.next_seed = Seeds(self.job.seed)

    def advance(self, answer: Any) -> Generate | Act | None:
        """Runs the program until it needs a model, or ends. A fault is raised inside it."""
        program, is_imagined = self.job.program, isinstance(self.env, Imagined)
        try:
            request = program.send(answer)
            while not isinstance(request, Generate):
                if is_imagined and isinstance(request, Act):
                    break
                try:
                    answer = self._answer(request)
                except EnvFault as fault:
                    self.costs.env_faults += 1
                    request = program.throw(fault)
                else:
                    request = program.send(answer)
            return request
        except StopIteration as end:
            self.result = end.value
            self.leave()
            return None

    def leave(self) -> None:
        self.job.program.close()
        self._close_game()

    def _answer(self, request: Start | Act | Fork | AskExpert) -> Any:
        if isinstance(request, Start):
            if self.env is None:
                raise ValueError(f"{request} needs an environment, and the scheduler has none.")
            self._close_game()
            self.game = self.env.start(request.task)
            return self.game.observation
        if (game := request.game or self.game) is None:
            raise ValueError(f"{request} needs a game, and this job has none.")
        if isinstance(request, Act):
            self.costs.env_steps += 1
            return game.step(request.action)
        if not self.privileged:
            raise PermissionError(f"An agent under evaluation may not {type(request).__name__}.")
        if isinstance(request, Fork):
            return game.fork()
        self.costs.expert_queries += 1
        return game.expert_action()

    def _close_game(self) -> None:
        """A game that came with the job is the caller's to close."""
        game, self.game = self.game, None
        if game and game is not self.job.game:
            with contextlib.suppress(EnvFault):  # The episode is over, and stands.
                game.close()
