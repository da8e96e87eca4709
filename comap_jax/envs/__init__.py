"""The benchmarks. Each is imported only when asked for, and none imports JAX."""

import importlib
import inspect
from typing import Any

from comap_jax.envs.base import Environment, Game, Outcome
from comap_jax.errors import unknown

__all__ = ["ENVIRONMENTS", "Environment", "Game", "Outcome", "make_env"]

ENVIRONMENTS = {
    "household": ("comap_jax.envs.household.environment", "Household"),
    "alfworld": ("comap_jax.envs.alfworld.environment", "Alfworld"),
    "scienceworld": ("comap_jax.envs.scienceworld.environment", "ScienceWorld"),
    "webshop": ("comap_jax.envs.webshop.environment", "WebShop"),
    "toolbench": ("comap_jax.envs.toolbench.environment", "ToolBench"),
    "agentgym": ("comap_jax.envs.agentgym.environment", "connect"),
    "sokoban": ("comap_jax.envs.puzzles.sokoban", "Sokoban"),
    "frozenlake": ("comap_jax.envs.puzzles.frozenlake", "FrozenLake"),
    "plancraft": ("comap_jax.envs.plancraft.environment", "PlanCraft"),
    "gym": ("comap_jax.envs.gym.environment", "load"),
    "openenv": ("comap_jax.envs.gym.openenv", "OpenEnv"),
    "intercode_sql": ("comap_jax.envs.intercode_sql.environment", "InterCodeSql"),
    "tau_bench": ("comap_jax.envs.tau_bench.environment", "TauBench"),
    "search_qa": ("comap_jax.envs.search_qa.environment", "load"),
}


def make_env(name: str, **options: Any) -> Environment:
    """Builds an environment by name, or a user's own by `module:factory`.

    `options` are the arguments of its class or factory. For a user's own, `code_dir` is the folder
    of the module, if that is neither installed nor in the current folder.
    """
    if ":" in name:
        from comap_jax.envs.custom.loading import load

        return load(name, **options)
    if name not in ENVIRONMENTS:
        raise unknown("environment", name, [*ENVIRONMENTS, "module:factory"])
    module, class_name = ENVIRONMENTS[name]
    factory = getattr(importlib.import_module(module), class_name)
    known_options = inspect.signature(factory).parameters
    for option in options:
        if option not in known_options:
            raise unknown(f"{name} option", option, known_options)
    return factory(**options)
