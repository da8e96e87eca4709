"""What most methods learn: to imitate actions, and to predict next states."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from comap_jax.data.episodes import Episode
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Transcript, Utterance
from comap_jax.data.trees import Example, Lesson
from comap_jax.inference.requests import Program, T
from comap_jax.methods.harness import Harness
from comap_jax.training.checkpoints import State
from comap_jax.training.losses import Reading, Scalar

Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """The sum of each term's mean NLL."""

    terms: tuple[str, ...] = ("imitation", "state")
    state_weight: float = 1.0

    def __call__(self, reading: Reading) -> tuple[Scalar, dict[str, Scalar]]:
        terms = reading.nll(*self.terms)
        first, *others = (x * self.state_weight if t == "state" else x for t, x in terms.items())
        return sum(others, first), terms


@dataclasses.dataclass(frozen=True)
class Writer:
    """Turns episodes into examples of the terms `imitation` and `state`."""

    transcript: Transcript

    def from_episode(self, episode: Episode, actions: bool, states: bool) -> list[Lesson]:
        """Imitation of its actions, prediction of its next states, or both."""
        lessons: list[Lesson] = []
        for history, reply, step in self.transcript.replay(episode):
            lesson = [self.imitation(history, reply)] if actions and not step.random else []
            lesson += self.transition(history, reply, step.observation) if states else []
            if lesson:
                lessons.append(lesson)
        return lessons

    def transition(self, history: History, action: Utterance, observation: str) -> list[Example]:
        return [self.state(history, action.tokens, observation)]

    def imitation(self, history: History, reply: Utterance) -> Example:
        return Example("imitation", history.tokens, (), self.sampled_target(reply))

    def state(self, history: History, action: Tokens, observation: str) -> Example:
        target = self.state_target(self.transcript.observe(observation))
        return Example("state", history.tokens, action + self.transcript.chat.to_user, target)

    def sampled_target(self, reply: Utterance) -> Tokens:
        """A sampled reply ends as it did, with no stop token if the limit cut it."""
        return self.reply_target(reply.tokens) if reply.end is None else reply.tokens + reply.end

    def reply_target(self, tokens: Tokens) -> Tokens:
        """A target ends with the token that stops it."""
        return tokens + self.transcript.chat.to_user[:1]

    def state_target(self, tokens: Tokens) -> Tokens:
        return tokens + self.transcript.chat.to_agent[:1]


def annotate(
    h: Harness,
    phase: str,
    state: State,
    program: Callable[[Item], Program[T]],
    kind: type[T],
    items: Sequence[Item] | None = None,
    sample: int = 0,
) -> list[T]:
    """Runs a program that needs no game on each item. It is saved and shared as play is.

    The items are the demonstrations, unless given. No game is started, since a user's
    demonstration need not name a task that can be.
    """
    each: Sequence[Any] = h.demonstrations if items is None else items
    numbers = [(str(i), sample) for i in range(len(each))]
    return h.play(phase, state, numbers, lambda i, _: program(each[int(i)]), kind=kind, games=False)
