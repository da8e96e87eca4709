"""One round of `alfworld_qwen3_4b`, on a few short episodes of `household`."""

import jax

from benchmarks.speed.ours import loading
from benchmarks.speed.protocol import Result, Workload
from comap_jax import make_env
from comap_jax.config import resolve
from comap_jax.runner import build
from configs import alfworld_qwen3_4b  # By its folder, so that nothing need be installed.


def measure(workload: Workload) -> Result:
    """A random model never stops, so its replies are cut short. Times include compilation."""
    episodes, phase = len(workload["acting"][0]), {"epochs": 1}
    few = {
        "env": {"name": "household", "max_steps": 2},
        "model.name": workload["model"],
        "prompt": {"max_action_tokens": 16, "max_observation_tokens": 32, "cut": True},
        "prompt.max_reflection_tokens": 16,
        "rollout.slots": episodes,
        "rounds": {"episodes": episodes, "policy": phase, "world_model": phase},
        "train.row_step": 4096,  # One length, so one compilation.
    }
    loading.forget()
    config, env, rows = resolve(alfworld_qwen3_4b.get_config(), few), make_env("household"), []
    method, params, _ = build.build_method(config, env, build.locate_model(config, None), None)
    method.harness.log = rows.append
    jax.block_until_ready(method.train("round_1", params))
    details = {
        "phases": [row for row in rows if "seconds" in row],
        "last_losses": {row["phase"]: row["loss"] for row in rows if "loss" in row},
    }
    settings = {"device": jax.default_backend()}
    return Result(rates=[], outputs=None, warm_up_seconds=0, settings=settings, details=details)
