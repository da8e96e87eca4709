"""A world model, played as a game. The real one gives the tasks and their first observations."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

from comap_jax.envs.base import Environment, Game, Outcome
from comap_jax.inference.requests import Costs

_OF_THE_REAL_GAME = (
    *("splits", "streams", "trial_mark", "max_steps", "instruction", "workers", "shows_effects"),
    *("has_symmetry", "symmetry", "check"),
    *("rejects", "command", "condense", "facts", "echo"),
)
"""Its tasks and its language. Its expert, its solver and its hidden progress are not among them."""


class Predictor(Protocol):
    """What `load_world_model` returns."""

    costs: Costs
    forgets_rejected: bool

    def predict(self, histories: Sequence[Sequence[str]], actions: Sequence[str]) -> list[Any]: ...
    def shown(self, observation: str) -> str: ...
    def can_read(self, action: str) -> bool: ...


class Imagined(Environment):
    """Every step is a prediction. A model that has not learned outcomes pays and ends nothing."""

    has_expert = lists_actions = False
    success_means = "the world model imagined a win"

    def __init__(self, real: Environment, model: Predictor) -> None:
        self.real, self.model, self.name = real, model, f"imagined {real.name}"
        vars(self).update({name: getattr(real, name) for name in _OF_THE_REAL_GAME})

    def tasks(self, split: str) -> list[str]:
        return self.real.tasks(split)

    def is_rejection(self, observation: str) -> bool:
        return self.real.is_rejection(observation)

    def start(self, task: str) -> "ImaginedGame":
        with contextlib.closing(self.real.start(task)) as game:
            first = self.model.shown(game.observation)
        return ImaginedGame(self, (first,), first)

    def step_all(self, moves: Sequence[tuple["ImaginedGame", str]], costs: Costs) -> list[Outcome]:
        """Steps different games in one batch. An action too long to be read changes nothing."""
        outcomes = [Outcome(game.observation, 0.0, False, False) for game, _ in moves]
        read = {i: move for i, move in enumerate(moves) if self.model.can_read(move[1])}
        before, spent = dataclasses.replace(self.model.costs), self.model.costs
        histories, actions = [g.history for g, _ in read.values()], [a for _, a in read.values()]
        for i, step in zip(read, self.model.predict(histories, actions), strict=True):
            game, action = read[i]
            game.observation = step.observation
            if not (self.model.forgets_rejected and self.is_rejection(step.observation)):
                game.history += action, step.observation
            # Unrounded, the estimate's noise would break ties, and pass for an advantage.
            reward = round(step.reward or 0.0, 1) + 0.0
            outcomes[i] = Outcome(step.observation, reward, bool(step.done), bool(step.success))
        costs.imagined_env_steps += len(moves)
        costs.prompt_tokens += spent.prompt_tokens - before.prompt_tokens
        costs.generated_tokens += spent.generated_tokens - before.generated_tokens
        return outcomes


@dataclasses.dataclass(eq=False)
class ImaginedGame(Game):
    """Its whole state is its history."""

    env: Imagined
    history: tuple[str, ...]
    observation: str

    def step(self, action: str) -> Outcome:
        return self.env.step_all([(self, action)], Costs())[0]

    def fork(self) -> "ImaginedGame":
        return dataclasses.replace(self)


def real_game(env: Environment) -> Environment:
    return env.real if isinstance(env, Imagined) else env
