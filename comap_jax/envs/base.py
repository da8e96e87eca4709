"""What every environment offers: tasks by split, and games that can be played and forked."""

import abc
import dataclasses


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one action led to. `observation` is the benchmark's own text, unchanged."""

    observation: str
    reward: float
    done: bool
    success: bool


class Game(abc.ABC):
    """One task being played. It has no step limit: the caller counts the steps."""

    observation: str
    """The latest observation. At the start it includes the task."""

    @abc.abstractmethod
    def step(self, action: str) -> Outcome:
        """Sends `action` exactly as given. An invalid action is an outcome, never an error."""

    @abc.abstractmethod
    def fork(self) -> "Game":
        """Returns an independent game in the same state."""

    @abc.abstractmethod
    def admissible_actions(self) -> list[str]:
        """Returns the actions that the game accepts now, sorted."""

    @abc.abstractmethod
    def expert_action(self) -> str:
        """Returns what the expert would do now, whoever played the steps so far."""


class Environment(abc.ABC):
    """A benchmark: its tasks, and what an agent must know about its language."""

    name: str
    splits: tuple[str, ...]
    """Always holds `train`, and `tuning`, whose tasks are held out of `train`."""
    max_steps: int
    """The benchmark's usual step limit."""
    instruction: str
    """Tells a pretrained model what the game is and which commands it takes."""

    @abc.abstractmethod
    def tasks(self, split: str) -> list[str]:
        """Returns the task ids of a split, in a fixed order."""

    @abc.abstractmethod
    def start(self, task: str) -> Game:
        """Starts a new game of one task."""

    @abc.abstractmethod
    def is_rejection(self, observation: str) -> bool:
        """Whether this text, raw or condensed, is the reply to an invalid action."""

    def check(self, split: str) -> None:
        """Raises `UserError` now if a task of the split could not be started later."""
        self.tasks(split)

    def command(self, action: str) -> str:
        """Spells an agent's action as the game expects it, from its text alone.

        Two actions count as the same when their commands are equal. Idempotent.
        """
        return " ".join(action.split())

    def condense(self, observation: str) -> str:
        """Drops the filler from an observation, for prompts that must be short."""
        return observation
