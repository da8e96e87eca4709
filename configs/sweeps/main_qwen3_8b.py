"""The paper's main table with Qwen3-8B: its methods on four benchmarks. It needs an accelerator."""

from typing import Any

from comap_jax.configs.sweeps import main_qwen3_4b


def get_sweep() -> dict[str, Any]:
    return main_qwen3_4b.get_sweep("qwen3_8b")
