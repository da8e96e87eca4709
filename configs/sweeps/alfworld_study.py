"""The paper's claims: `alfworld_cpu` against `sft`, and all else with 300 demonstrations.

No row asks the expert for more than its demonstrations, and COMAP's round labels read no reward.
A rival's settings aim at COMAP's number of training tokens; the tables give what each took.
"""

from typing import Any

# So weak a policy's rollouts are mostly rejections. They would spoil the first world model, and
# with it the row in which that is frozen.
_FEW = {"data.episodes": 300, "eval.stages": "last", "warm_start.rollouts": 0}
_COMAP = {
    **_FEW,
    **{"method.name": "comap", "warm_start.policy.epochs": 8, "eval.max_revisions": 15},
    **{"lookahead.candidates": 0, "calibration.tasks": 0, "method.tau_p": 0.5},  # The paper's gate.
    **{"reflection_init.episodes": 60, "reflection_init.demonstrations": 150},
    **{"rounds.episodes": 96, "rounds.patience": 4},
    **{"rounds.demonstrations": 150, "rounds.rehearsals": 150},
}
_ROWS: dict[str, dict[str, Any]] = {
    "comap": {"eval.controls": True},
    "sft": {"warm_start.policy.epochs": 10},
    "comap_few": _COMAP,
    "sft_few": {**_FEW, "method.name": "sft", "warm_start.policy.epochs": 21},
    "iwm": {
        **_FEW,
        **{"iwm.branches": 6, "iwm.learning_rate": 0.005, "warm_start.policy.epochs": 17},
    },
    "itp_r": {
        **_FEW,
        **{"warm_start.policy.epochs": 17, "itp_r.max_horizon": 2},
        **{"itp_r.iterations": 6, "itp_r.episodes": 16},
    },
    "role_agent": {
        **_FEW,
        **{"warm_start.policy.epochs": 18, "role_agent.analysis": "rule"},
        **{"rl.rounds": 1, "rl.iterations": 4, "rl.tasks": 48, "rl.group": 4},
        **{"rl.skip_ties": True, "rl.batch_size": 16_000, "rl.learning_rate": 0.002},
    },
    "no_future_state": _COMAP,
    "frozen_world_model": _COMAP,
    "no_distillation": _COMAP,
    "no_gates": {**_COMAP, "method.ablations": ("no_action_gate", "always_imagined")},
}


def get_sweep() -> dict[str, Any]:
    return {
        "environments": {"alfworld": "alfworld_cpu"},
        "methods": list(_ROWS),
        "seeds": [0, 1, 2],
        "settings": {f"{key}@{name}": x for name, row in _ROWS.items() for key, x in row.items()},
    }
