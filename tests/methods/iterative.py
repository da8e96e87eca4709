"""The methods that learn in rounds, on a scripted model with no weights."""

from comap_jax.config import resolve
from comap_jax.configs import smoke
from tests import scripted


def method(name, settings=(), env=None, demonstrations=(), model=None):
    usual = {"method.name": name, "model.name": "pretrained", "prompt.max_observation_tokens": 64}
    config = resolve(smoke.get_config(), usual, dict(settings))
    return scripted.method(config, scripted.Backend(scripted.chat(), model), env, demonstrations)
