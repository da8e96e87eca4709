"""The paper's main table with Qwen3-4B: its methods on four benchmarks. It needs an accelerator.

Each trained policy imitates for twelve epochs, as COMAP's does: three in its warm start, and three
in each round. Those that have a warm start share one.
"""

from typing import Any

BENCHMARKS = "alfworld", "scienceworld", "webshop", "toolbench"
PROMPTED = "react", "imagine_and_act", "reflexion", "rap", "itp_i"
TRAINED = "sft", "imagine_and_act_sft", "iwm", "wkm", "itp_r"
_EPOCHS, _WARM_START_EPOCHS = 12, 3


def get_sweep(model: str = "qwen3_4b") -> dict[str, Any]:
    return {
        "environments": {name: f"{name}_{model}" for name in BENCHMARKS},
        "methods": ["warm_start", "comap", *PROMPTED, *TRAINED],
        "seeds": [0, 1, 2],
        "starts": {"comap": "warm_start", "itp_r": "warm_start", "imagine_and_act_sft": "sft"},
        "settings": {
            "method.name@warm_start": "sft",
            "method.name@imagine_and_act_sft": "imagine_and_act",
            "imagine_and_act.sft@imagine_and_act_sft": True,
            "warm_start.policy.epochs@sft": _EPOCHS,
            "warm_start.policy.epochs@iwm": _EPOCHS,
            "wkm.epochs": _EPOCHS,
            "itp_r.warm_up.epochs": _EPOCHS - _WARM_START_EPOCHS,
        },
    }
