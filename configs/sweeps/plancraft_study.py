"""Does the world model pay on PlanCraft? Both rows share a warm start, and add as many steps."""

from typing import Any


def get_sweep() -> dict[str, Any]:
    return {
        "environments": {"plancraft": "plancraft_cpu"},
        "methods": ["comap_search", "self_imitation"],
        "seeds": [0],
        "settings": {"eval.best": False},
        "starts": {"self_imitation": "comap_search"},
    }
