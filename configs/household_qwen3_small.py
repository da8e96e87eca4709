"""Qwen3-0.6B with LoRA on `household`, sized for a notebook's one accelerator. It needs no data.

It has not run on that model or on an accelerator: try `--mode=check` first.
"""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_smollm2


def get_config() -> ConfigDict:
    config = alfworld_smollm2.get_config()
    config.env.update(name="household", max_steps=20)
    config.model.name = "Qwen/Qwen3-0.6B"
    config.prompt.instruction = True
    config.data.update(episodes=400, noise=0.0)
    config.warm_start.update(joint=False, rollouts=32)
    config.reflection_init.episodes = 64
    config.rounds.update(episodes=64, demonstrations=64, patience=None)
    for phase in config.warm_start.policy, config.warm_start.world_model:
        phase.update(batch_size=16, learning_rate=3e-4)
    for phase in config.reflection_init.policy, config.rounds.policy, config.rounds.world_model:
        phase.update(batch_size=16, learning_rate=1e-4)
    config.train.remat = True
    config.rollout.update(slots=8, rows=8, chunk=32, guesses=3)
    config.eval.update(splits=("tuning",), watch=True, max_episodes=32, reviewed_episodes=None)
    config.eval.update(max_revisions=16, held_out_episodes=16)
    return config
