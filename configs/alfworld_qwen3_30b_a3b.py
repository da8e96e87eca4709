"""The paper's setting on ALFWorld with Qwen3-30B-A3B, whose weights take 61 GB."""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_qwen3_4b


def get_config() -> ConfigDict:
    config = alfworld_qwen3_4b.get_config()
    config.model.name = "Qwen/Qwen3-30B-A3B"
    return config
