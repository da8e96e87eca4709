"""ReAct on an OpenEnv server's game, with Qwen3-4B. Set `env.url`, and `env.options` for it."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("react")
    config.env.name = "openenv"
    config.prompt.update(thoughts=True, context_length=4096, max_observation_tokens=512)
    config.prompt.max_action_tokens = 256
    config.prompting.examples = 0
    config.rollout.update(slots=8, rows=8)
    config.eval.update(splits=("test",), max_episodes=200)
    return config
