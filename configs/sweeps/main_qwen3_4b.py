"""The paper's main table with Qwen3-4B: its methods on four benchmarks. It needs an accelerator.

Each trained policy imitates for thirteen epochs, as COMAP's does: three in its warm start, one
while it learns to reflect, and three in each round. The warm start has the paper's length, and may
not be flat on `tuning`. So the row to beat is `imitation`, which goes on from the same one.
"""

from typing import Any

BENCHMARKS = "alfworld", "scienceworld", "webshop", "toolbench"
PROMPTED = "react", "imagine_and_act", "reflexion", "rap", "itp_i"
TRAINED = "imitation", "sft", "imagine_and_act_sft", "iwm", "wkm", "itp_r"
_EPOCHS, _WARM_START_EPOCHS = 13, 3


def get_sweep(model: str = "qwen3_4b") -> dict[str, Any]:
    return {
        "environments": {name: f"{name}_{model}" for name in BENCHMARKS},
        "methods": ["warm_start", "comap", *PROMPTED, *TRAINED],
        "seeds": [0, 1, 2],
        "starts": {
            **dict.fromkeys(["comap", "imitation", "wkm", "itp_r"], "warm_start"),
            "imagine_and_act_sft": "sft",
        },
        "settings": {
            "method.name@warm_start": "sft",
            "method.name@imitation": "self_imitation",
            "self_imitation.steps": 0,
            "self_imitation.rounds": 1,
            "self_imitation.epochs": _EPOCHS - _WARM_START_EPOCHS,
            "prompting.world_model@imagine_and_act": "prompted",
            "prompting.world_model@imagine_and_act_sft": "prompted",
            "method.name@imagine_and_act_sft": "imagine_and_act",
            "imagine_and_act.sft@imagine_and_act_sft": True,
            "warm_start.policy.epochs@sft": _EPOCHS,
            "warm_start.policy.epochs@iwm": _EPOCHS,
            "wkm.epochs": _EPOCHS,
            "itp_r.warm_up.epochs": _EPOCHS - _WARM_START_EPOCHS,
        },
    }
