"""What the environments of one-room games have in common."""

import abc
from typing import cast

from comap_jax.envs.base import Environment, Played
from comap_jax.envs.rooms.engine import RoomGame
from comap_jax.envs.rooms.language import Language, condense


class RoomEnvironment(Environment):
    """Answers the questions about text from the games' `Language`."""

    splits = ("train", "tuning", "valid_seen", "valid_unseen")
    shows_effects = True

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
