"""A whole round at ten times the episode length, and at ten times the number of episodes.

An untrained small model plays `household`, and so every episode runs to its step limit. Such a
model hides nothing: bookkeeping and attention weigh far more in it than in a large one.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.speed.ours.compilation import steady
from benchmarks.speed.protocol import Result, Workload, peak_memory_gb, serve
from comap_jax import make_env
from comap_jax.config import resolve
from comap_jax.data.batches import Batch
from comap_jax.model.transformer import Hidden
from comap_jax.runner import build
from comap_jax.schema import TrainConfig
from comap_jax.training.losses import ModelOutputs, Scalar
from comap_jax.types import Params

CASES = {
    "usual": (2, 20, 768),
    "many_episodes": (20, 20, 768),
    "long_episodes": (2, 200, 7680),
    "long_episodes_in_the_usual_context": (2, 200, 768),
}
"""Episodes, steps and context. The last case drops old turns, so its attention does not grow."""
_SETTINGS = {
    "model": {"name": "scratch-micro", "dtype": "float32", "lora_rank": 0},
    "data.episodes": 50,
    "prompt": {"condense": True, "max_action_tokens": 4, "max_reflection_tokens": 4},
    "prompt.max_observation_tokens": 12,
    "method": {"hint_share": 0.0, "distill_prefix": "real"},
    "rounds.demonstrations": 0,
    "rollout": {"slots": 2, "rows": 2, "chunk": 16},
    "train": {"block": 128, "remat": False},
}
QWEN3_VOCABULARY, QWEN3_4B_WIDTH, TOKENS = 151_936, 2560, 8192


def measure(workload: Workload) -> Result:
    """Each case has a process, and so a peak of memory, of its own."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        cases = {name: pool.submit(play_a_round, *case).result() for name, case in CASES.items()}
    return Result(
        rates=[1000 / cases["usual"]["acting_ms_per_step"]],
        outputs=None,
        warm_up_seconds=0,
        settings={"jax": jax.__version__, **_SETTINGS},
        details={"cases": cases, "distillation_gb": distillation_bytes() / 1e9},
    )


def play_a_round(episodes: int, steps: int, context: int) -> dict[str, float]:
    """An update holds one episode's steps. The round is played twice, and timed the second time."""
    phase = {"epochs": 1, "batch_size": steps}
    sizes = {
        "env.max_steps": steps,
        "prompt.context_length": context,
        "train": {"row_length": 2 * context, "row_step": context // 2},
        "rounds": {"episodes": episodes, "policy": phase, "world_model": phase},
    }
    config, env = resolve(_SETTINGS, sizes), make_env("household")
    demonstrations = build.load_demonstrations(config, env)
    method, params, _ = build.build_method(config, env, None, None, demonstrations)
    method.train("round_1", params)

    rows: list[dict[str, Any]] = []
    method.harness.log = rows.append
    steady(lambda: method.train("round_1", params))
    phases = {row["phase"]: row for row in rows if "seconds" in row}
    milliseconds = {k: 1000 * row["seconds"] / (episodes * steps) for k, row in phases.items()}
    if phases["world_model"]["steps"] != episodes * steps:
        raise RuntimeError("An episode ended early.")
    return {
        "acting_ms_per_step": milliseconds["rollouts"],
        "training_ms_per_step": milliseconds["world_model"] + milliseconds["policy"],
        "peak_memory_gb": peak_memory_gb(),
    }


def distillation_bytes() -> int:
    """The scratch memory that XLA allots to the loss and its gradient. All tokens are targets."""

    def loss(student: Hidden, teacher: Hidden, variables: Params, weights: jax.Array) -> Scalar:
        batch = Batch(None, None, None, {"distillation": weights})
        chunk = TrainConfig().loss_chunk
        outputs = ModelOutputs(batch, chunk, (variables, student), (variables, teacher))
        return outputs.divergence("distillation", "forward_kl")

    hidden, table, weights = (
        jax.ShapeDtypeStruct(shape, jnp.float32)
        for shape in [(1, TOKENS, QWEN3_4B_WIDTH), (QWEN3_VOCABULARY, QWEN3_4B_WIDTH), (1, TOKENS)]
    )
    step = jax.jit(jax.value_and_grad(loss))
    lowered = step.lower(hidden, hidden, {"params": {"embedding": table}}, weights)
    return lowered.compile().memory_analysis().temp_size_in_bytes


if __name__ == "__main__":
    serve(measure)
