"""`comap_search` on Sokoban with Qwen3-4B. It needs an accelerator, and has not run on one."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("comap_search")
    config.env.name = "sokoban"
    config.model.update(name="Qwen/Qwen3-4B", lora_rank=16, lora_alpha=32.0)
    config.data.episodes = 100
    config.prompt.update(markov=True, context_length=512)
    config.prompt.update(max_action_tokens=4, max_observation_tokens=96, max_reflection_tokens=4)
    config.warm_start.rollouts = 200
    config.self_imitation.update(rounds=4, steps=4000, learning_rate=1e-4)
    config.comap_search.update(imagined_tasks=2000, imagined_states=0)
    start = config.warm_start
    for phase in start.policy, start.world_model, config.comap_search.world_model:
        phase.learning_rate = 1e-4
    config.eval.update(splits=("test",), temperature=0.0)
    return config
