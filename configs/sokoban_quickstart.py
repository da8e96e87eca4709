"""One round of `sokoban_cpu`, in minutes on a laptop: what search adds to the same drafts."""

from ml_collections import ConfigDict

from comap_jax.configs import sokoban_cpu


def get_config() -> ConfigDict:
    config = sokoban_cpu.get_config()
    config.warm_start.policy.epochs = 20
    config.self_imitation.rounds = 1
    # A lost episode searches alone, one small call after another, which is slow on several cores.
    config.lookahead.update(budget=64, episode_budget=64)
    config.comap_search.update(imagined_tasks=500, imagined_rounds=0)
    config.eval.update(max_episodes=300, watch_episodes=100)
    return config
