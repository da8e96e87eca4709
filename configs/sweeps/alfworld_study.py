"""The paper's COMAP against imitation, from 300 demonstrations and one warm start for each seed.

`imitation` passes over the demonstrations as often as COMAP's later stages do, at the same rate.
"""

from typing import Any

from comap_jax.configs.sweeps import by_row

_COMAP = {
    "method.own_reflector": False,
    **{"method.name": "comap", "warm_start.rollouts": 64, "warm_start.world_model.epochs": 2},
    **{"reflection_init.episodes": 100, "reflection_init.demonstrations": 300},
    **{"rounds.episodes": 64, "rounds.demonstrations": 300, "rounds.rehearsals": 100},
    **{"eval.max_revisions": 15, "eval.reviewed_episodes": 40, "eval.watch": False},
}
_ROWS: dict[str, dict[str, Any]] = {
    "warm_start": {"method.name": "self_imitation", "self_imitation.rounds": 0},
    "imitation": {
        **{"method.name": "self_imitation", "self_imitation.rounds": 4, "self_imitation.steps": 0},
        **{"self_imitation.batch_size": 48, "self_imitation.learning_rate": 0.001},
        "eval.watch": False,
    },
    "comap": _COMAP,
    "comap_release": {**_COMAP, "rounds.labels": "success"},
    "comap_own_reflector": {**_COMAP, "method.own_reflector": True},
}


def get_sweep() -> dict[str, Any]:
    settings = by_row(_ROWS)
    shared = {"data.episodes": 300, "warm_start.policy.epochs": 40, "train.rows": 1}
    return {
        "environments": {"alfworld": "alfworld_cpu"},
        "methods": list(_ROWS),
        "seeds": [0, 1, 2],
        "settings": {**shared, **settings, "eval.best": False},
        "starts": {
            "imitation": "warm_start",
            "comap": "warm_start",
            "comap_release": "comap",
            "comap_own_reflector": "warm_start",
        },
    }
