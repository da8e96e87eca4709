"""The real ALFWorld games, from scratch, in under half an hour on two cores."""

from ml_collections import ConfigDict

from comap_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.env.name = "alfworld"
    config.model.name = "scratch-small"
    config.data.update(episodes=36_000, noise=0.2)
    config.prompt.update(context_length=512, max_observation_tokens=32)
    config.optimizer.weight_decay = 0.05

    config.warm_start.rollouts = 1000
    config.warm_start.policy.batch_size = 96
    config.reflection_init.episodes = 1500
    config.rounds.update(episodes=1800, demonstrations=1500)
    config.rounds.policy.batch_size = 96
    config.eval.splits = ("valid_seen", "valid_unseen")
    return config
