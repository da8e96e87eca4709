"""Does the world model pay on ALFWorld? A seed's first two rows share one warm start.

Those have 300 demonstrations and about 100,000 real steps. The last row has all the demonstrations
of `alfworld_imitation_cpu`, and one gentle round.
"""

from typing import Any

from comap_jax.configs.sweeps import by_row

_SEARCH = {"method.name": "comap_search"}
_ROWS: dict[str, dict[str, Any]] = {
    "comap_search": {},
    "self_imitation": {},
    "all_demonstrations": {
        **{**_SEARCH, "data.episodes": 28_000, "self_imitation.augment": 0.0},
        **{"warm_start.state_weight": 0.2, "warm_start.policy.epochs": 1},
        **{"warm_start.policy.batch_size": 96, "warm_start.policy.learning_rate": 0.01},
        **{"self_imitation.rounds": 1, "self_imitation.steps": 10_000},
        **{"self_imitation.replay": 3000, "self_imitation.epochs": 1},
        **{"self_imitation.batch_size": 96, "self_imitation.learning_rate": 0.001},
    },
}


def get_sweep() -> dict[str, Any]:
    settings = by_row(_ROWS)
    return {
        "environments": {"alfworld_search": "alfworld_search_cpu"},
        "methods": list(_ROWS),
        "seeds": [0, 1, 2],
        "settings": {**settings, "eval.best": False, "eval.watch": False},
        "starts": {"self_imitation": "comap_search"},
    }
