"""A policy that writes Sokoban levels for its own weaknesses, from scratch, on two cores."""

from ml_collections import ConfigDict

from comap_jax.configs import sokoban_cpu


def get_config() -> ConfigDict:
    config = sokoban_cpu.get_config()
    config.method.name = "task_proposer"
    config.env.options = '{"varied": true}'
    config.data.episodes = 1200
    config.prompt.update(context_length=128, max_observation_tokens=48)
    config.warm_start.policy.update(epochs=2, batch_size=24, learning_rate=0.005)
    config.task_proposer.update(lessons=4000, probes=200, reference_tasks=32)
    config.task_proposer.reference_split = "tuning_hard"
    config.rl.update(rounds=3, iterations=7, tasks=32, group=8, temperature=1.0, kl_weight=0.0)
    config.rl.update(batch_size=256, learning_rate=0.0005, skip_ties=True)
    config.eval.update(splits=("test_hard",), watch_episodes=400)
    return config
