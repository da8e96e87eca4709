"""The paper's main table with Qwen3-4B: ten methods on four benchmarks. It needs an accelerator."""

from typing import Any

BENCHMARKS = "alfworld", "scienceworld", "webshop", "toolbench"
PROMPTED = "react", "imagine_and_act", "reflexion", "rap", "itp_i"
TRAINED = "sft", "iwm", "wkm", "itp_r"


def get_sweep(model: str = "qwen3_4b") -> dict[str, Any]:
    return {
        "environments": {name: f"{name}_{model}" for name in BENCHMARKS},
        "methods": ["comap", *PROMPTED, *TRAINED],
        "seeds": [0, 1, 2],
    }
