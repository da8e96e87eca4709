"""COMAP and each of its ablations, on ALFWorld with Qwen3-4B. It needs an accelerator."""

from typing import Any

from comap_jax.methods.comap.config import ABLATIONS


def get_sweep(model: str = "qwen3_4b") -> dict[str, Any]:
    return {
        "environments": {"alfworld": f"alfworld_{model}"},
        "methods": ["comap", *ABLATIONS],
        "seeds": [0, 1, 2],
    }
