"""The skill methods against ReAct and a flat library, on ALFWorld with Qwen3-8B.

It needs an accelerator or a server, and has never been run: with this model or any capable one.
"""

from typing import Any

_METHODS = "react", "flat", "skill_adam", "evolving_brain", "skill_pyramid", "harness_search"


def get_sweep() -> dict[str, Any]:
    return {
        "environments": {"alfworld": "alfworld_qwen3_8b"},
        "methods": [*_METHODS, "harness_tree"],
        "seeds": [0, 1, 2],
        "settings": {
            "rollout.slots": 10,
            "eval.watch": False,
            "skill_adam.ties": True,  # As its release does on ALFWorld.
            "method.name@harness_tree": "harness_search",
            "harness_search.tree@harness_tree": True,
        },
    }
