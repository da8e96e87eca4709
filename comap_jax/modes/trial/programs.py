"""Wraps a method's programs for a trial: to end them early, and to see how each reply ended."""

import dataclasses
from typing import Any, NamedTuple

from comap_jax.data.episodes import Episode, Step
from comap_jax.inference.requests import Act, Generate, Program, T
from comap_jax.methods.comap.agent import WORLD_MODEL, Agent

DRAFTS, IMAGINED, REFLECTIONS = "drafts", "imagined states", "reflections"


class Said(NamedTuple):
    """One reply of a model. `cut` means that it reached its token limit."""

    kind: str
    text: str
    holds_action: bool
    cut: bool


class Watched(NamedTuple):
    episode: Episode
    replies: list[Said]

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.episode.steps


def shortened(program: Program[T], steps: int) -> Program[T]:
    """Ends the episode after `steps`. Its forks play on to the real limit, at their real cost."""
    answer: Any = None
    while True:
        try:
            request = program.send(answer)
        except StopIteration as end:
            return end.value
        answer = yield request
        if isinstance(request, Act) and request.game is None and not (steps := steps - 1):
            answer = dataclasses.replace(answer, done=True)


def watched(agent: Agent, task: str, opening: str, max_steps: int) -> Program[Watched]:
    """Plays with lookahead, and decodes every reflection: an untrained head might ask for none."""
    program, transcript = agent.play(task, opening, max_steps, agent.decide), agent.transcript
    replies: list[Said] = []
    answer: Any = None
    while True:
        try:
            request = program.send(answer)
        except StopIteration as end:
            return Watched(end.value, replies)
        if not isinstance(request, Generate):
            answer = yield request
            continue
        answer = yield request._replace(min_head=-1.0)
        kind = REFLECTIONS if request.min_head >= 0 else DRAFTS
        kind = IMAGINED if request.role == WORLD_MODEL else kind
        text, action = transcript.chat.decode(answer.tokens), transcript.parse(answer.tokens).action
        replies.append(Said(kind, text, bool(action), cut=answer.stop is None))
