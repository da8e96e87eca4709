"""What does `self_imitation` gain on the real game from imagined play alone?

Each seed's rows start from one warm start of `comap_search`, and `imagined` plays inside its world
model. `no_play` only imitates on, and `real` plays as many steps of the real game.
"""

from typing import Any

from comap_jax.configs.sweeps import by_row

_IMITATION = {
    **{"method.name": "self_imitation", "self_imitation.rounds": 4, "self_imitation.epochs": 2},
    # Top-p keeps out malformed actions, which the world model has never seen and may reward.
    **{"self_imitation.steps": 6000, "rollout.temperature": 1.5, "rollout.top_p": 0.95},
}
_ROWS: dict[str, dict[str, Any]] = {
    "warm_start": {"method.name": "comap_search", "self_imitation.rounds": 0},
    "no_play": {**_IMITATION, "self_imitation.steps": 0},
    "imagined": {**_IMITATION, "env.name": "imagined"},
    "real": _IMITATION,
}


def get_sweep() -> dict[str, Any]:
    settings = by_row(_ROWS)
    first, *rest = _ROWS
    return {
        "environments": {"sokoban_imagined": "sokoban_cpu"},
        "methods": list(_ROWS),
        "seeds": [0, 1, 2],
        "settings": {**settings, "comap_search.imagined_rounds": 0, "eval.watch": False},
        "starts": dict.fromkeys(rest, first),
    }
