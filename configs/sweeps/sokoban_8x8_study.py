"""Does the world model pay on larger levels? Each seed's rows share one warm start of the policy.

Every row has about 7,500 real steps, of which 5,200 are the demonstrations'.
"""

from typing import Any

from comap_jax.configs.sweeps import by_row

_ROWS: dict[str, dict[str, Any]] = {
    "self_imitation": {"self_imitation.rounds": 2, "self_imitation.steps": 1200},
    "comap_search": {},
    "no_world_model": {"method.name": "comap_search", "method.ablations": ("no_world_model",)},
}


def get_sweep() -> dict[str, Any]:
    settings = by_row(_ROWS)
    first, *rest = _ROWS
    return {
        "environments": {"sokoban_8x8": "sokoban_8x8_cpu"},
        "methods": list(_ROWS),
        "seeds": [0, 1, 2],
        "settings": {**settings, "eval.best": False},
        "starts": dict.fromkeys(rest, first),
    }
