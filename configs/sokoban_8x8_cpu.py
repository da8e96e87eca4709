"""Search in a learned world model on Sokoban with 8x8 cells and two boxes, on two cores."""

from ml_collections import ConfigDict

from comap_jax.configs import sokoban_cpu


def get_config() -> ConfigDict:
    config = sokoban_cpu.get_config()
    config.env.options = '{"size": 8, "boxes": 2}'
    config.data.episodes = 400
    config.prompt.update(context_length=128, max_observation_tokens=48)
    config.warm_start.update(rollouts=60)
    config.warm_start.policy.update(epochs=16, batch_size=20)
    config.warm_start.world_model.update(epochs=4, batch_size=10)
    config.self_imitation.update(rounds=1, steps=1000, epochs=3, batch_size=20)
    # A move that is made with no win in sight is often fatal, so most of the search comes first.
    config.lookahead.update(budget=300, episode_budget=300, depth=25, min_probability=1e-3)
    config.comap_search.update(imagined_tasks=200, imagined_rounds=0)
    config.comap_search.world_model.update(epochs=1, batch_size=10)
    config.eval.update(max_episodes=300, watch=False)
    return config
