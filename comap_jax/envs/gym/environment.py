"""A Gymnasium, GEM or TextArena game, played in this process."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from comap_jax.envs import options
from comap_jax.envs.base import Environment, Game, Outcome
from comap_jax.envs.custom import deadline
from comap_jax.envs.custom.calls import guarded
from comap_jax.envs.custom.environment import Custom
from comap_jax.envs.gym.interfaces import interface_of
from comap_jax.envs.gym.makers import FORMS, maker
from comap_jax.envs.gym.random_state import RandomState
from comap_jax.envs.gym.seeds import Seeded
from comap_jax.errors import UserError


def load(
    game: str | None = None,
    code_dir: str | Path | None = None,
    arguments: dict[str, Any] | None = None,
    success_reward: float = 1.0,
    rejection: str | None = None,
    timeout: float = deadline.SECONDS,
) -> Environment:
    """Returns the game with the guards, time limits and replayed forks of a user's own.

    Args:
        game: `gem:ID`, `textarena:ID`, a Gymnasium id, or `module:factory`.
        code_dir: The folder of that module.
        arguments: Those of the library's `make`, or of the factory.
        success_reward: The last reward from which a finished game is won.
        rejection: A phrase that the replies to invalid actions hold; else the library's usual one.
        timeout: Seconds that a call to the game may take.
    """
    if not game:
        raise UserError(f"gym needs env.game: {FORMS}.")

    def build() -> Gym:
        make = functools.partial(maker(game, code_dir), **options.mapping("arguments", arguments))
        return Gym(game, make, options.number("success_reward", success_reward), rejection)

    failure = f"Cannot make {game!r} for one player. env.game is {FORMS}"
    return Custom(game, guarded(failure, UserError, timeout, build), timeout)


class Gym(Seeded):
    """Each game is a new object from `make`."""

    instruction = "You are playing a text game. Its first message gives the rules."

    def __init__(
        self, name: str, make: Callable[[], Any], success_reward: float, rejection: str | None
    ) -> None:
        self.name, self._make, self._success_reward = name, make, success_reward
        self.success_means = f"the game ended with a reward of {success_reward:g} or more"
        first, second = self.start("0"), self.start("0")
        if first.interface.theirs is second.interface.theirs:
            raise UserError(f"{name} must return a new game each time.")
        first.close()
        second.close()
        self._interface = type(first.interface)
        self._rejection = options.text("rejection", rejection or self._interface.rejection)

    def start(self, task: str) -> "GymGame":
        return GymGame(self._make, self.seed_of(task), self._success_reward)

    def is_rejection(self, observation: str) -> bool:
        return self._rejection.casefold() in observation.casefold()

    def command(self, action: str) -> str:
        return self._interface.command(action)


class GymGame(Game):
    """Every call to their game runs with this game's own random state."""

    def __init__(self, make: Callable[[], Any], seed: int, success_reward: float) -> None:
        self._random, self._success_reward = RandomState(seed), success_reward
        with self._random.in_use():
            theirs = make()
            self.interface = interface_of(theirs)(theirs)
            self.observation = self.interface.reset(seed)

    def step(self, action: str) -> Outcome:
        with self._random.in_use():
            self.observation, reward, done, is_cut = self.interface.step(action)
        won = done and reward >= self._success_reward
        flags = map(bool, (done, won, is_cut and not won))
        return Outcome(self.observation, float(reward), *flags)

    def close(self) -> None:
        self.interface.close()
