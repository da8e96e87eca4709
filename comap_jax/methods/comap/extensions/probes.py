"""Near misses along an episode, tried in forks: good play alone does not show what fails."""

import collections
import contextlib
import math
import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from comap_jax.core import (
    Act,
    Episode,
    Harness,
    History,
    Program,
    PromptBuilder,
    Start,
    StepExamples,
    Tokens,
    step_in_fork,
)
from comap_jax.errors import EnvFault
from comap_jax.methods.comap.losses import ComapExamples
from comap_jax.methods.comap.rollouts import Probes

_END = -1


class _Found(NamedTuple):
    episode: int
    probes: list[Probes]


class NearMisses:
    """Makes up actions with no model, by refilling the places of demonstrated ones.

    A place is a position after a first token, such as the second of `take`. It gets a token that
    it has had before: half the time from the last turn, a quarter from the history, else any.
    """

    def __init__(self, actions: Iterable[Tokens]) -> None:
        self._places: dict[tuple[Tokens, int], collections.Counter[int]]
        self._places = collections.defaultdict(collections.Counter)
        for action in actions:
            for i, token in enumerate((*action, _END)):
                self._places[action[: min(i, 1)], i][token] += 1

    def draw(self, history: History, rng: random.Random) -> Tokens:
        verbs = self._places[(), 0]
        (token,), action = rng.choices(list(verbs), list(verbs.values())), Tokens()
        last_turn = history.tokens[(0, *history.turns)[-2] :]
        while token != _END:
            action += (token,)
            known = self._places[action[:1], len(action)]
            source = rng.choice([last_turn, last_turn, history.tokens, ()])
            if nearby := [token for token in source if token in known]:
                token = rng.choice(nearby)
            else:
                (token,) = rng.choices(list(known), list(map(math.sqrt, known.values())))
        return action


def probed_examples(
    h: Harness, examples: ComapExamples, episodes: Sequence[Episode], actions: bool
) -> list[list[StepExamples]]:
    """Returns each episode's states, perhaps its actions, and probes as far as it replays."""
    prompts = examples.prompts
    shown = (step.action for episode in h.demonstrations for step in episode.steps)
    misses, train = (
        NearMisses(prompts.encode_action(a).tokens for a in shown),
        set(h.env.tasks("train")),
    )

    def program(number: str, _: str) -> Program[_Found]:
        episode, rng = episodes[int(number)], random.Random(h.seed("probes", number))
        return _Found(int(number), (yield from replay(prompts, episode, misses, count, rng)))

    count = h.config.warm_start.probes
    numbers = [(str(i), 0) for i, episode in enumerate(episodes) if episode.task_id in train]
    found = dict(
        h.rollout("probes", {}, numbers, program, _Found, privileged=True, start_env=False)
    )
    data = [examples.from_episode(episode, actions, states=True) for episode in episodes]
    for i, steps in enumerate(data):
        for t, tried in enumerate(found.get(i, ())):
            history = History(steps[t][0].history, ())
            steps[t] = [*steps[t], *examples.first_token_examples(history, tried)]
    return data


def replay(
    prompts: PromptBuilder, episode: Episode, misses: NearMisses, count: int, rng: random.Random
) -> Program[list[Probes]]:
    """Stops where the game says something else than the episode recorded, or has a fault."""
    probes: list[Probes] = []
    with contextlib.suppress(EnvFault):
        seen, recorded = (yield Start(episode.task_id)), episode.initial_observation
        for history, reply, step in prompts.replay(episode):
            if seen != recorded:
                break
            drawn, tried = (misses.draw(history, rng) for _ in range(count)), []
            for other in dict.fromkeys(map(prompts.parse, drawn)):
                if other.action not in ("", reply.action):
                    tried.append((other, (yield from step_in_fork(other.action)).observation))
            probes.append(tuple(tried))
            if (outcome := (yield Act(step.action))).done:
                break
            seen, recorded = outcome.observation, step.observation
    return probes
