"""Runs many programs at once, so that their requests share batches."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple

from comap_jax.data.tasks import seed_of
from comap_jax.envs.base import Game
from comap_jax.inference.engine import Engine
from comap_jax.inference.requests import Act, AskExpert, Costs, Fork, Generate, Program, T


class Job(NamedTuple, Generic[T]):
    """A program, the seed of its samples, and the game that it plays, if any."""

    program: Program[T]
    seed: int
    game: Game | None = None


@dataclasses.dataclass
class _Player:
    index: int
    job: Job
    requests: int = 0


def run(
    engine: Engine,
    jobs: Iterable[Job[T]],
    privileged: bool = False,
    between_batches: Callable[[], None] = lambda: None,
) -> Iterator[tuple[int, T]]:
    """Yields the index and result of each job as it ends. Its slot goes to the next one at once.

    Only `privileged` programs may fork a game or ask its expert.
    """
    waiting = (_Player(index, job) for index, job in enumerate(jobs))
    players: dict[int, _Player] = {}

    def resume(slot: int, answer: Any) -> Iterator[tuple[int, T]]:
        """Runs the slot's programs until one needs the model."""
        while player := players.pop(slot, None) or next(waiting, None):
            try:
                while not isinstance(request := player.job.program.send(answer), Generate):
                    answer = _ask_game(request, player.job.game, privileged, engine.costs)
            except StopIteration as end:
                yield player.index, end.value
                answer = None
            else:
                engine.submit(slot, request, seed_of(player.job.seed, player.requests))
                player.requests += 1
                players[slot] = player
                return

    for slot in range(engine.capacity.slots):
        yield from resume(slot, None)
    while engine.busy:
        between_batches()
        for slot, reply in engine.advance():
            yield from resume(slot, reply)


def _ask_game(
    request: Act | Fork | AskExpert, own: Game | None, privileged: bool, costs: Costs
) -> Any:
    game = request.game or own
    if game is None:
        raise ValueError(f"{request} needs a game, and this job has none.")
    if isinstance(request, Act):
        costs.env_steps += 1
        return game.step(request.action)
    if not privileged:
        raise PermissionError(f"An agent under evaluation may not {type(request).__name__}.")
    if isinstance(request, Fork):
        return game.fork()
    costs.expert_queries += 1
    return game.expert_action()
