"""Do written levels teach more than generated ones? Each seed's rows share one warm start.

The contrast: the success of `task_proposer` on `test_hard`, less that of `generator` and of
`role_agent`. Every row plays 256 tasks 8 times in a round. Where gradients score the tasks, 32 of
those are the reference tasks, which teach nothing.
"""

from typing import Any

from comap_jax.configs.sweeps import by_row

_PROPOSER = {"method.name": "task_proposer"}
_GENERATOR = {**_PROPOSER, "task_proposer.source": "generator", "rl.iterations": 8}
_IMITATION = {"task_proposer.update": "imitation", "rl.batch_size": 48, "rl.learning_rate": 0.004}
_ROWS: dict[str, dict[str, Any]] = {
    "task_proposer": {},
    "generator": _GENERATOR,
    "role_agent": {"role_agent.horizon": 0, "role_agent.analysis": "rule", "rl.iterations": 8},
    "proposer_imitation": {**_PROPOSER, **_IMITATION},
    "generator_imitation": {**_GENERATOR, **_IMITATION},
    "selection_imitation": {
        **{**_PROPOSER, **_IMITATION, "task_proposer.source": "selection"},
        **{"task_proposer.reward": "uncertainty", "rl.iterations": 8},
    },
}


def get_sweep() -> dict[str, Any]:
    settings = by_row(_ROWS)
    first, *rest = _ROWS
    return {
        "environments": {"sokoban_proposer": "sokoban_proposer_cpu"},
        "methods": list(_ROWS),
        "seeds": [0, 1, 2],
        "settings": {**settings, "eval.watch": False, "eval.stages@task_proposer": "every"},
        "starts": dict.fromkeys(rest, first),
    }
