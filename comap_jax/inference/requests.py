"""What a method asks for while it plays.

A method is a `Program`: plain sequential code for one episode, which yields these requests and is
sent their answers. It never holds the game, so the scheduler decides what it may know.
"""

import dataclasses
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from comap_jax.data.tokens import Tokens
from comap_jax.envs.base import Game


class Generate(NamedTuple):
    """Continues a prompt with one role's weights. Answered with a `Reply`.

    Give the whole prompt: only what differs from the role's previous text is computed.
    """

    role: str
    prompt: Tokens
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    min_head: float = -1.0
    """Nothing is generated unless the head's probability is above this."""
    forced: Tokens = ()
    """The reply starts with these tokens, which scores them."""
    tempered: bool = False
    """Its log-probabilities are those at `temperature`, which must then be above 0."""
    alternatives: int = 0
    """How many of the likeliest tokens to report, at each place of the reply."""
    probe: Tokens = ()
    """Tokens whose logits to report, at the reply's first place."""
    purpose: str = ""
    """What `--mode=check` counts the reply as, such as `drafts`."""


class Reply(NamedTuple):
    """The answer to a `Generate` request: the new tokens, their scores, and how they ended."""

    tokens: Tokens
    log_probs: tuple[float, ...]
    """Of `tokens`, under the model itself: before top-p, and before temperature unless asked."""
    stop: int | None
    """The stop token that ended it, if one did. It is not among `tokens`."""
    head: float
    """The sigmoid of the scalar head, at the prompt's last token."""
    stop_log_prob: float | None = None
    alternatives: Sequence[Sequence[tuple[int, float]]] = ()
    """For each token, and the stop: the likeliest tokens there, with their log-probabilities."""
    probed: Sequence[float] = ()

    @property
    def end(self) -> Tokens:
        return () if self.stop is None else (self.stop,)


class Start(NamedTuple):
    """Begins a task, in place of the episode's game so far. Answered with its first observation."""

    task: str


class Act(NamedTuple):
    """Steps a fork, or else the episode's own game. Answered with an `Outcome`."""

    action: str
    game: Game | None = None


class Fork(NamedTuple):
    """Copies a fork, or else the episode's own game, for the program to close.

    Refused during evaluation.
    """

    game: Game | None = None


class AskExpert(NamedTuple):
    """Answered with the expert's action. Refused during evaluation."""

    game: Game | None = None


T = TypeVar("T")
Program = Generator[Generate | Start | Act | Fork | AskExpert, Any, T]


@dataclasses.dataclass
class Costs:
    """What has been spent. Prompt tokens count when they are computed, not when they are reused."""

    prompt_tokens: int = 0
    generated_tokens: int = 0
    trained_tokens: int = 0
    env_steps: int = 0
    expert_queries: int = 0
    env_faults: int = 0
    imagined_env_steps: int = 0

    def add(self, other: "Costs") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)
