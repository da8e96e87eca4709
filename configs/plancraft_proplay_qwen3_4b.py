"""ProPlay's stream of 187 PlanCraft tasks, with Qwen3-4B. It needs an accelerator or a server."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("proplay")
    config.env.update(name="plancraft", options='{"impossible": false}')
    config.prompt.update(thoughts=True, context_length=8192, max_observation_tokens=512)
    config.prompt.max_action_tokens = 192
    config.prompting.example_tokens = 2048
    config.train.row_length = 8192
    config.eval.splits = ("proplay",)
    return config
