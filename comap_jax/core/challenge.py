"""When a newly trained world model may replace the old one.

The rule for replacing a learned judge is the Red Queen Gödel Machine's (arXiv 2606.26294).
"""

from collections.abc import Callable

import scipy.stats

from comap_jax.core.agent import POLICY, WORLD_MODEL, WorldModel
from comap_jax.core.method import Method
from comap_jax.data.episodes import Episode
from comap_jax.data.tasks import draw_tasks
from comap_jax.inference.requests import Program
from comap_jax.schema import NonNegativeInt, Section
from comap_jax.types import Params, RoleParams

_QUANTILE = 0.05


class ChallengeConfig(Section):
    """The test that a round's world model must pass."""

    episodes: NonNegativeInt = 0  #: `tuning` episodes that a new world model must predict better


def lower_bound(right: int, wrong: int) -> float:
    """Returns the accuracy that is exceeded with a probability of 95%, under a flat prior."""
    return float(scipy.stats.beta.ppf(_QUANTILE, 1 + right, 1 + wrong))


def challenger_wins(
    method: Method,
    params: RoleParams,
    challenger: Params,
    as_remembered: Callable[[Episode], Episode] = lambda episode: episode,
) -> bool:
    """Whether `challenger` predicts fixed held-out steps strictly better than `params` do."""
    h, count = method.harness, method.config.challenge.episodes
    if len(method.memory.get("_held_out", ())) != count:
        tasks = draw_tasks(h.env.tasks("tuning"), count, h.seed("held_out"))
        played = method.collect("held_out", {POLICY: params[POLICY]}, tasks)
        method.memory["_held_out"] = [episode.to_json() for episode in played]
    episodes = [as_remembered(Episode.from_json(e)) for e in method.memory["_held_out"]]
    prompts, steps = method.prompts, sum(len(episode.steps) for episode in episodes)

    def count_right(episode: Episode) -> Program[int]:
        right = 0
        for history, action, step in prompts.replay(episode):
            imagined = yield from WorldModel(prompts).predict(history, action)
            real = prompts.encode_observation(step.observation)
            right += prompts.chat.decode(imagined) == prompts.chat.decode(real)
        return right

    def bound(phase: str, weights: Params) -> float:
        right = sum(h.annotate(phase, {WORLD_MODEL: weights}, episodes, count_right, int))
        return lower_bound(right, steps - right)

    old, new = bound("incumbent", params[WORLD_MODEL]), bound("challenger", challenger)
    h.log({"phase": "challenge", "incumbent": old, "challenger": new})
    return new > old
