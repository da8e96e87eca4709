"""The real ALFWorld games with as much of the expert as two cores can imitate in half an hour."""

from ml_collections import ConfigDict

from comap_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.env.name = "alfworld"
    config.model.name = "scratch-small"
    config.data.update(episodes=28_000, noise=0.2)
    config.prompt.update(context_length=512, max_observation_tokens=32)
    config.warm_start.rollouts = 1000
    config.reflection_init.update(episodes=1000, demonstrations=2000)
    config.rounds.update(episodes=900, demonstrations=2000)

    config.optimizer.weight_decay = 0.05
    for phase in config.warm_start.policy, config.reflection_init.policy, config.rounds.policy:
        phase.batch_size = 96
    for phase in config.reflection_init.policy, config.rounds.policy:
        phase.learning_rate = 0.001
    config.eval.splits = ("valid_seen", "valid_unseen")
    return config
