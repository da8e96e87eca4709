"""What every environment offers: tasks by split, and games that can be played and forked."""

import abc
import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from comap_jax.envs.facts import REJECTED, sentences
from comap_jax.errors import UserError, unknown


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one action led to. `observation` is the benchmark's own text, unchanged.

    `reward` is this step's alone: an episode's score is the sum.
    """

    observation: str
    reward: float
    done: bool
    success: bool
    truncated: bool = False
    """Whether it is `done` only because a limit has cut it short, and could have gone on."""


class Game(abc.ABC):
    """One task being played. It has no step limit: the caller counts the steps.

    A simulator or server that fails raises `EnvFault`. One thread uses a game at a time.
    """

    observation: str
    """The latest observation. At the start it includes the task."""

    @abc.abstractmethod
    def step(self, action: str) -> Outcome:
        """Sends `action` exactly as given. An invalid action is an outcome, never an error."""

    def fork(self) -> "Game":
        """Returns an independent game in the same state."""
        raise UserError(f"{type(self).__name__} cannot fork.")

    def admissible_actions(self) -> list[str]:
        """Returns the actions that the game accepts now, sorted.

        Where an action takes free text, such as a search, some examples stand for it.
        """
        raise UserError(f"{type(self).__name__} does not list its admissible actions.")

    def expert_action(self) -> str:
        """Returns what the expert would do now, whoever played the steps so far."""
        raise UserError(f"{type(self).__name__} has no expert.")

    def close(self) -> None:  # noqa: B027
        """Gives back the simulator or the server's handle, if the game holds one."""


class PlayedStep(Protocol):
    """What a benchmark's own metrics read of one step of an episode."""

    @property
    def action(self) -> str: ...
    @property
    def observation(self) -> str: ...
    @property
    def thought(self) -> str | None: ...


class Played(Protocol):
    """What a benchmark's own metrics read of an episode."""

    @property
    def task_id(self) -> str: ...
    @property
    def initial_observation(self) -> str: ...
    @property
    def reward(self) -> float: ...
    @property
    def steps(self) -> Sequence[PlayedStep]: ...


class Environment(abc.ABC):
    """A benchmark: its tasks, and what an agent must know about its language."""

    name: str
    splits: tuple[str, ...]
    """Always holds `train`, and `tuning`, whose tasks are held out of `train`."""
    streams: tuple[str, ...] = ()
    """The splits whose order counts: a method that learns as it plays does not shuffle them."""
    trial_mark: str | None = None
    """Ids that differ only from this mark on are trials of one task, which counts as one sample."""
    max_steps: int
    """The benchmark's usual step limit."""
    instruction: str
    """Tells a pretrained model what the game is and which commands it takes."""
    success_means: str = "the goal was reached"
    has_expert: bool = True
    has_symmetry: bool = False
    admits_tasks: bool = False
    """Whether it has `describe` and `admit`, so that a model can write training tasks."""
    lists_actions: bool = True
    """Whether its games have `admissible_actions`."""
    shows_effects: bool = False
    """Whether a step that shows nothing new has done nothing. A shop's option or a wait has."""
    workers: int = 0
    """Games that may be stepped at once, on threads beside the device. 0 if steps are instant."""
    pieces: str | None = None
    """A pattern whose matches each become one token of a vocabulary that is built from scratch."""
    stock_pieces: tuple[str, ...] = ()
    """Those that such a vocabulary holds even if no demonstration shows them."""

    @abc.abstractmethod
    def tasks(self, split: str) -> list[str]:
        """Returns the task ids of a split, in a fixed order."""

    @abc.abstractmethod
    def start(self, task: str) -> Game:
        """Starts a new game of one task. A listed task that cannot start raises `EnvFault`."""

    @abc.abstractmethod
    def is_rejection(self, observation: str) -> bool:
        """Whether this text, raw or condensed, is the reply to an invalid action."""

    def rejects(self, before: str, action: str, after: str) -> bool:
        """Whether `action` was invalid, given the raw observations around it.

        For games that answer an invalid action with no message of its own.
        """
        return self.is_rejection(after)

    def check(self, split: str) -> None:
        """Raises now if the split cannot be played: `EnvFault` for an outage, else `UserError`.

        Some tasks that cannot start are no reason to.
        """
        self.tasks(split)

    def command(self, action: str) -> str:
        """Spells an agent's action as the game expects it, from its text alone.

        Two actions count as the same when their commands are equal. Idempotent.
        """
        return " ".join(action.split())

    def condense(self, observation: str) -> str:
        """Drops the filler from an observation, for prompts that must be short."""
        return observation

    def facts(self, observation: str) -> frozenset[str]:
        """Returns the canonical facts that an observation states, which Delta-F1 compares.

        The text may be raw, condensed, cut off or a model's. A fact binds its arguments, as in
        `mug 1 in cabinet 2`. A rejection is one fact, and the task is none. This fallback makes
        one fact of each sentence or line, whatever its case, articles and punctuation.
        """
        return REJECTED if self.is_rejection(observation) else sentences(observation)

    def echo(self, observation: str, action: str) -> str:
        """Returns the reply that a template makes of the action's words, assuming that it works.

        It knows nothing else of the world, so it is the floor for Delta-F1. `observation` is the
        one before the action.
        """
        return action

    def symmetry(self, episode: Played, rng: random.Random) -> Callable[[str], str]:
        """Draws a rewriting of the episode's texts under which the game's rules still hold."""
        raise UserError(f"{self.name} has no symmetry by which to augment episodes.")

    def type_of_task(self, task: str) -> str | None:
        """Returns the family that a task belongs to, by which a report filters episodes."""
        return None

    def describe(self, task: str) -> str:
        """Returns the text from which `admit` would make the same task."""
        raise UserError(f"{self.name} cannot describe its tasks.")

    def admit(self, text: str) -> str:
        """Returns the id of the training task that a text describes. The id holds the whole task.

        Raises `ValueError` with the reason if it is malformed, cannot be won, or is held out.
        """
        raise UserError(f"{self.name} admits no new tasks.")

    def diagnose(self, lost: Played) -> str:
        """Says in a few fixed words how an episode was lost."""
        rejected = sum(self.is_rejection(step.observation) for step in lost.steps)
        return "rejected actions" if 2 * rejected > len(lost.steps) else "goal not reached"

    def progress(self, episode: Played) -> float:
        """Grades how near an episode came to its goal, from 0 to 1. Only training reads it."""
        return min(max(episode.reward, 0.0), 1.0)

    def sound_steps(self, lost: Played) -> int:
        """Returns how many first steps to keep of an episode that the expert did not win."""
        return len(lost.steps)

    def fingerprint(self) -> str | None:
        """Identifies its data by content, where a task id alone does not tell the task."""
        return None

    def figures(self, episodes: Sequence[Played], folder: Path) -> dict[str, Any]:
        """Returns the benchmark's own metrics. Files for its official tools go in `folder`."""
        return {}

    def counts(self) -> Mapping[str, int]:
        """Returns how often things have happened so far, such as cache misses or restarts."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Ends its processes and connections."""

    def _require_split(self, split: str) -> None:
        if split not in self.splits:
            raise unknown(f"{self.name} split", split, self.splits)
