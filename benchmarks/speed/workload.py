"""Builds the work that all sides share, from the expert's play in real ALFWorld games.

Prompts hold the recorded action and observation, never a side's own output, so they are the same
for all sides. Each reply is as long as the recorded text that it stands for.
"""

import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.speed.protocol import Decision, Request
from comap_jax.config import resolve
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import Step
from comap_jax.data.prompt_builder import History
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.prompt_builder import Response
from comap_jax.envs import Environment
from comap_jax.methods.comap import agent, prompts
from comap_jax.methods.comap.agent import POLICY, WORLD_MODEL
from comap_jax.methods.comap.rollouts import Experience
from comap_jax.methods.comap.labels import Label
from comap_jax.methods.comap.lessons import ComapExamples

SHORTEST, LONGEST = 10, 40
"""Steps in a history."""
CONFIG = resolve({"prompt.context_length": 4096, "method.hint_share": 0.0})
"""The paper's, with room for 40 steps, and the paper's loss terms alone."""
_NOISE = 0.2  # The expert alone seldom needs 40 steps.
Replay = list[tuple[History, Response, Step]]


class Games:
    """Recorded episodes, as one tokenizer reads them."""

    def __init__(self, env: Environment, chat: Chat) -> None:
        self._transcript = PromptBuilder(
            chat, env, CONFIG.prompt, prompts.longest_branch(chat, CONFIG)
        )

    def acting(self, episodes: int, repeats: int) -> list[list[Decision]]:
        """The episodes are spread evenly over the lengths, and each takes a step per repeat."""
        starts = np.linspace(SHORTEST - 1, LONGEST - repeats, episodes).round().astype(int)
        replays = self._replays()
        windows = [next(r for r in replays if len(r) > start + repeats)[start:] for start in starts]
        return [[self._decision(*window[t]) for window in windows] for t in range(repeats + 1)]

    def decoding(self, rows: int, length: int) -> list[list[int]]:
        """The last `length` tokens of some histories."""
        replays = itertools.islice((r for r in self._replays() if len(r) > SHORTEST), rows)
        return [list(replay[SHORTEST][0].tokens[-length:]) for replay in replays]

    def training(self, steps: int) -> dict[str, list[list[dict[str, Any]]]]:
        """One update for each role: consecutive steps, midway between the two lengths."""
        start = (SHORTEST + LONGEST - steps) // 2
        replay = next(r for r in self._replays() if len(r) >= start + steps)
        played = [self._experience(*step) for step in replay[start : start + steps]]
        write = ComapExamples(self._transcript, CONFIG.method, random.Random(0))
        writers = {POLICY: write.for_policy, WORLD_MODEL: write.for_world_model}
        return {
            role: [[example._asdict() for example in lesson(step)] for step in played]
            for role, lesson in writers.items()
        }

    def _replays(self) -> Iterator[Replay]:
        env = self._transcript.env
        for seed, task in enumerate(itertools.cycle(env.tasks("tuning"))):
            yield list(self._transcript.replay(demonstrate(env, task, LONGEST + 1, _NOISE, seed)))

    def _decision(self, history: History, action: Response, step: Step) -> Decision:
        chat, state = self._transcript.chat, self._transcript.observe(step.observation)
        calls = (
            (POLICY, (), action.tokens),
            (WORLD_MODEL, prompts.imagine(chat, action.tokens), state),
            (POLICY, prompts.reflect(chat, action.tokens, state), action.tokens),
        )
        return [
            Request(role=role, prompt=[*history.tokens, *branch], tokens=len(reply) + 1)
            for role, branch, reply in calls
        ]

    def _experience(self, history: History, action: Response, step: Step) -> Experience:
        """A kept draft and an exact prediction: a peer then needs only one row for each role."""
        real, state = step.observation, self._transcript.observe(step.observation)
        decision, label = agent.Decision(action, state), Label(imitate=action)
        return Experience(history, decision, real, 1.0, label, action, real, distill_along=state)
