"""The real ALFWorld games, from scratch, in under half an hour on two cores."""

from ml_collections import ConfigDict

from comap_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.env.name = "alfworld"
    config.model.name = "scratch-small"
    config.data.episodes = 20_000
    config.prompt.update(context_length=512, max_observation_tokens=32)
    config.eval.splits = ("valid_seen", "valid_unseen")
    return config
