"""ReAct on tau-bench, four trials a task, with Qwen3-4B. It needs an accelerator or a server.

Set `env.data_dir`, and the customer's `env.simulator_url` and `env.simulator_model`.
"""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("react")
    config.env.update(name="tau_bench", game="retail", options='{"trials": 4}')
    config.prompt.update(thoughts=True, context_length=24_576, max_observation_tokens=3072)
    config.prompt.max_action_tokens = 768
    config.prompting.examples = 0
    config.train.row_length = 24_576
    config.rollout.update(slots=8, rows=8)
    config.eval.update(splits=("test",), temperature=0.0)
    return config
