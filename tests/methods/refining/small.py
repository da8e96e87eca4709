"""These methods on a scripted model, with no weights."""

import types

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.data.episodes import Episode, Step
from comap_jax.methods import method_class
from comap_jax.core.harness import Harness
from tests import scripted

MODEL = types.SimpleNamespace(arch=types.SimpleNamespace(max_positions=8192))


def method(name, settings=(), env=None, demonstrations=()):
    usual = {"method.name": name, "model.name": "pretrained", "prompt.max_observation_tokens": 64}
    config = resolve(smoke.get_config(), usual, dict(settings))
    env = env or scripted.Corridors()
    return method_class(name)(
        Harness(config, env, scripted.chat(), MODEL, {}, None, demonstrations)
    )


def walk(actions, task="train/0"):
    """An episode in the corridor."""
    game = scripted.Corridor()
    outcomes = [game.step(action) for action in actions]
    steps = tuple(Step(a, o.observation) for a, o in zip(actions, outcomes, strict=True))
    return Episode(task, outcomes[-1].success, outcomes[-1].reward, "cell 0", steps)
