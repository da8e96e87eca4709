"""COMAP on InterCode-SQL with Qwen3-4B. It needs an accelerator, and `env.data_dir`."""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_qwen3_4b


def get_config() -> ConfigDict:
    config = alfworld_qwen3_4b.get_config()
    config.env.name = "intercode_sql"
    config.data.episodes = 600
    config.prompt.update(context_length=4096, max_observation_tokens=384)
    config.prompt.update(max_action_tokens=256, max_reflection_tokens=320)
    config.train.row_length = 8192
    config.eval.splits = ("test",)
    return config
