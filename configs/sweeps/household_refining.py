"""GRPO, ETO and their heirs on `household`. For each seed, all share one warm start.

`eto_imitating` is the failure agent's control: its settings and its imitation, but no second agent.
"""

from typing import Any

from comap_jax.configs import household_failure_agent


def get_sweep() -> dict[str, Any]:
    config = household_failure_agent.get_config()
    imitation = config.failure_agent.imitation_weight
    settings = {
        "failure_agent.imitation_weight@failure_agent": imitation,
        "eto.imitation_weight@eto_imitating": imitation,
        "method.name@eto_imitating": "eto",
        "eval.stages": "every",  # The gain over the warm start is what it reports.
    }
    for name in "failure_agent", "eto_imitating":
        settings |= {f"dpo.{key}@{name}": value for key, value in config.dpo.items()}
    return {
        "environments": {"household": "household_refining"},
        "methods": ["grpo", "gigpo", "role_agent", "eto", "failure_agent", "eto_imitating"],
        "seeds": [0, 1, 2],
        "settings": settings,
    }
