"""The paper's setting on StableToolBench with Qwen3-4B. It needs an accelerator.

Set `env.data_dir`, and where replies and verdicts come from: `docs/environments/toolbench.md`
says how, and why the prompts are larger than the paper's.
"""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_qwen3_4b
from comap_jax.envs.toolbench.queries import GROUPS


def get_config() -> ConfigDict:
    config = alfworld_qwen3_4b.get_config()
    config.env.update(name="toolbench", scheme="upstream")
    config.prompt.update(
        context_length=12288,
        condense=True,
        cut=True,  # Every test query fits whole. One outsize tree should not stop a run.
        max_action_tokens=768,
        max_observation_tokens=768,
        max_reflection_tokens=768,
    )
    config.prompting.example_tokens = 3072
    # A forecast holds an action and a whole state, and a reply a reflection and a whole answer.
    config.itp_i.update(forecast_tokens=1536, reply_tokens=1024)
    config.train.row_length = 12288
    config.rollout.update(slots=8, rows=8)
    config.eval.splits = tuple(GROUPS)
    return config
