"""The paper's method on WebShop's full catalogue and human goals, with Qwen3-4B.

It needs an accelerator, and the files in `env.data_dir`.
"""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_qwen3_4b


def get_config() -> ConfigDict:
    config = alfworld_qwen3_4b.get_config()
    config.env.update(name="webshop", goals="human", scheme="upstream")
    # A page of results has up to 700 tokens, and a search repeats the instruction. Condensing also
    # takes the reward off the last page, where the models would read it.
    config.prompt.update(
        context_length=4096,
        condense=True,
        cut=True,
        max_action_tokens=128,
        max_observation_tokens=768,
    )
    config.prompting.example_tokens = 2048
    config.itp_i.forecast_tokens = 896  # An action and a whole page.
    config.rollout.slots = 16
    config.eval.splits = ("dev", "test")
    return config
