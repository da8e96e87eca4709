"""Builds the work that all sides share, from the expert's play in real ALFWorld games.

Prompts hold the recorded action and observation, never a side's own output, so they are the same
for all sides. Each reply is as long as the recorded text that it stands for.
"""

import itertools
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.speed.protocol import Decision, Request
from comap_jax.core import (
    POLICY,
    WORLD_MODEL,
    Harness,
    History,
    Policy,
    Reflector,
    Response,
    StepExamples,
    WorldModel,
)
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import Step
from comap_jax.envs import Environment
from comap_jax.methods.comap import Comap
from comap_jax.methods.comap.rollouts import Transition
from comap_jax.schema import Config

SHORTEST, LONGEST = 10, 40
"""Steps in a history."""
SETTINGS = {"prompt.context_length": 4096, "method.hint_share": 0.0, "method.rationale": False}
"""The paper's loss terms, with room for 40 steps. The recorded play has no rationale."""
_NOISE = {"alfworld": 0.2, "household": 0.8}  # The expert alone seldom needs 40 steps.
Replay = list[tuple[History, Response, Step]]


class Games:
    """Recorded episodes, as one tokenizer reads them."""

    def __init__(self, env: Environment, chat: Chat, config: Config) -> None:
        self._method = Comap(Harness(config, env, types.SimpleNamespace(chat=chat)))
        self._prompts = self._method.prompts

    def acting(self, episodes: int, repeats: int) -> list[list[Decision]]:
        """The episodes are spread evenly over the lengths, and each takes a step per repeat."""
        starts = np.linspace(SHORTEST - 1, LONGEST - repeats, episodes).round().astype(int)
        replays = self.replays()
        windows = [next(r for r in replays if len(r) > start + repeats)[start:] for start in starts]
        return [[self.decision(*window[t]) for window in windows] for t in range(repeats + 1)]

    def decoding(self, rows: int, length: int) -> list[list[int]]:
        """The last `length` tokens of some histories."""
        replays = itertools.islice((r for r in self.replays() if len(r) > SHORTEST), rows)
        return [list(replay[SHORTEST][0].tokens[-length:]) for replay in replays]

    def training(self, steps: int) -> dict[str, list[list[dict[str, Any]]]]:
        """One update for each role: consecutive steps, midway between the two lengths."""
        start = (SHORTEST + LONGEST - steps) // 2
        replay = next(r for r in self.replays() if len(r) >= start + steps)
        return {
            role: [[example._asdict() for example in step] for step in episode]
            for role, (episode,) in self.examples([replay[start : start + steps]]).items()
        }

    def examples(self, replays: Sequence[Replay]) -> dict[str, list[list[StepExamples]]]:
        """What a round teaches each role: by episode, then by step."""
        examples = self._method.new_examples()
        builders = {POLICY: examples.for_policy, WORLD_MODEL: examples.for_world_model}
        return {
            role: [[build(self._transition(*step)) for step in replay] for replay in replays]
            for role, build in builders.items()
        }

    def replays(self) -> Iterator[Replay]:
        env = self._prompts.env
        for seed, task in enumerate(itertools.cycle(env.tasks("tuning"))):
            episode = demonstrate(env, task, LONGEST + 1, _NOISE[env.name], seed)
            yield list(self._prompts.replay(episode))

    def decision(self, history: History, action: Response, step: Step) -> Decision:
        state = self._prompts.encode_observation(step.observation)
        calls = (
            (POLICY, (), action.tokens),
            (WORLD_MODEL, WorldModel(self._prompts).branch(action.tokens), state),
            (POLICY, Reflector(Policy(self._prompts)).branch(action.tokens, state), action.tokens),
        )
        return [
            Request(role=role, prompt=[*history.tokens, *branch], tokens=len(reply) + 1)
            for role, branch, reply in calls
        ]

    def _transition(self, history: History, action: Response, step: Step) -> Transition:
        """A kept draft and an exact prediction: a peer then needs only one row for each role."""
        real, state = step.observation, self._prompts.encode_observation(step.observation)
        return Transition(
            history,
            current="",
            draft=action,
            imagined=state,
            rationale=None,
            executed=action,
            outcome=real,
            student_sample=state,
            imitate=action,
        )
