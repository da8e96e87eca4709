"""What the environments of one-room games have in common."""

import abc
import random
import re
from collections.abc import Callable
from typing import cast

from comap_jax.envs.base import Environment, Played
from comap_jax.envs.rooms.engine import RoomGame
from comap_jax.envs.rooms.language import Language, condense
from comap_jax.envs.rooms.memory import names_in
from comap_jax.envs.rooms.scene import kind_of


class RoomEnvironment(Environment):
    """Answers the questions about text from the games' `Language`."""

    splits = ("train", "tuning", "valid_seen", "valid_unseen")
    shows_effects = has_symmetry = True

    @property
    @abc.abstractmethod
    def language(self) -> Language:
        """The conventions that all the games of this environment follow."""

    def room_game(self, task: str) -> RoomGame:
        """Starts a task on the in-process engine, whichever the run plays on."""
        return cast(RoomGame, self.start(task))

    def progress(self, episode: Played) -> float:
        """The most that `RoomGame.progress` reaches when the episode is played again."""
        game, best = self.room_game(episode.task_id), 0.0
        for step in episode.steps:
            game.step(step.action)
            best = max(best, game.progress())
        return best

    def is_rejection(self, observation: str) -> bool:
        return observation.strip() == self.language.rejection

    def command(self, action: str) -> str:
        return self.language.command(action)

    def condense(self, observation: str) -> str:
        return condense(observation)

    def facts(self, observation: str) -> frozenset[str]:
        return self.language.facts(observation)

    def echo(self, observation: str, action: str) -> str:
        return self.language.echo(action)

    def symmetry(self, episode: Played, rng: random.Random) -> Callable[[str], str]:
        """Shuffles the kinds of the objects that were seen, in the task too.

        Receptacles and lamps keep theirs. The room may then be one that no task has, with a hot
        fork in it.
        """
        seen = (name for step in episode.steps for name in names_in(condense(step.observation)))
        movable = set(map(kind_of, seen)) - set(map(kind_of, names_in(episode.initial_observation)))
        kinds = sorted(kind for kind in movable if not kind.endswith("lamp"))
        renamed = dict(zip(kinds, rng.sample(kinds, len(kinds)), strict=True))
        return lambda text: re.sub(r"\w+", lambda word: renamed.get(word[0], word[0]), text)
