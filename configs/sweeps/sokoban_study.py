"""Does the world model pay? Each seed's rows share one warm start of the policy.

The contrast: the success of `comap_search` after its last real round, less that of the best
model-free row with as many real steps, about 2,000. `imagined_rounds` is `sokoban_cpu` as it is,
which goes on to distil more.
"""

from typing import Any

from comap_jax.configs.sweeps import by_row

_SEARCH = {"method.name": "comap_search"}
# Tuned on `tuning`. With no imagined wins to imitate, more passes are needed.
_FEW_WINS = {
    "self_imitation.epochs": 6,
    "self_imitation.batch_size": 24,
    "self_imitation.learning_rate": 0.01,
}
_CONTROL = {"eval.watch": False}
_ROWS: dict[str, dict[str, Any]] = {
    "self_imitation": {
        **_FEW_WINS,
        **{"self_imitation.rounds": 4, "self_imitation.steps": 380, "rollout.temperature": 2.0},
    },
    "comap_search": {},
    "imagined_rounds": {**_SEARCH, "comap_search.imagined_rounds": 2},
    "no_world_model": {**_SEARCH, **_FEW_WINS, "method.ablations": ("no_world_model",)},
    "no_world_model_matched": {  # At least as many updates of each role as `comap_search`.
        **{**_SEARCH, **_FEW_WINS, "method.ablations": ("no_world_model",)},
        **{"warm_start.world_model.epochs": 22, "comap_search.world_model.epochs": 7},
        "self_imitation.epochs": 8,
    },
    "self_imitation_long": {
        **{"method.name": "self_imitation", "self_imitation.rounds": 8},
        **{"self_imitation.steps": 2400, "self_imitation.epochs": 3},
    },
    "gigpo": {
        **{"rl.rounds": 4, "rl.iterations": 4, "rl.tasks": 32, "rl.group": 4, "rl.skip_ties": True},
        **{"rl.batch_size": 2000, "rl.learning_rate": 0.008, "rl.temperature": 2.0},
        "rl.kl_weight": 0.0,
    },
    "no_world_model_long": {
        **{**_SEARCH, "method.ablations": ("no_world_model",), "self_imitation.rounds": 6},
        **{"self_imitation.steps": 3000, "self_imitation.epochs": 3},
        "comap_search.world_model.epochs": 2,
    },
    "comap": {
        **{"prompt.context_length": 192, "method.distill_share": 0.5},
        **{"reflection_init.episodes": 25, "reflection_init.demonstrations": 100},
        **{"rounds.episodes": 16, "rounds.demonstrations": 100, "rounds.rehearsals": 100},
        **{
            f"{phase}.{key}": x
            for phase in ("reflection_init.policy", "rounds.policy", "rounds.world_model")
            for key, x in {"epochs": 3, "batch_size": 20, "learning_rate": 0.002}.items()
        },
        **{"eval.max_revisions": 15, "eval.reviewed_episodes": 40, **_CONTROL},
    },
    "no_reanalysis": {**_SEARCH, **_CONTROL, **_FEW_WINS, "method.ablations": ("no_reanalysis",)},
    "frozen_world_model": {**_SEARCH, **_CONTROL, "method.ablations": ("frozen_world_model",)},
    "shuffled_predictions": {**_SEARCH, **_CONTROL, "method.ablations": ("shuffled_predictions",)},
}
_SAME_WORLD_MODEL = "imagined_rounds", "no_reanalysis", "frozen_world_model", "shuffled_predictions"


def get_sweep() -> dict[str, Any]:
    settings = by_row(_ROWS)
    first, *rest = _ROWS
    return {
        "environments": {"sokoban": "sokoban_cpu"},
        "methods": list(_ROWS),
        "seeds": [0, 1, 2, 3, 4],
        "settings": {**settings, "comap_search.imagined_rounds": 0, "eval.best": False},
        "starts": {row: "comap_search" if row in _SAME_WORLD_MODEL else first for row in rest},
    }
