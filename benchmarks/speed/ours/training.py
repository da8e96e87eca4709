"""Updates of each role with the trainer: packing, gradient, optimiser and EMA."""

import dataclasses
import functools
from typing import Any

import jax
import safetensors.numpy
from flax import traverse_util

from benchmarks.speed.flops import training_work
from benchmarks.speed.ours.compilation import compile_seconds, steady
from benchmarks.speed.ours.loading import load
from benchmarks.speed.protocol import Result, Workload, serve, timed
from comap_jax.config import method_of
from comap_jax.core import POLICY, FitConfig
from comap_jax.data.trees import Example
from comap_jax.methods.comap.agent import TEACHER
from comap_jax.model.transformer import Transformer
from comap_jax.training.mesh import laid_out, make_mesh
from comap_jax.training.trainer import Trainer


def measure(workload: Workload) -> Result:
    """The outputs are those of a first update without dropout, which no two sides draw alike."""
    training, (config, model, params) = workload["training"], load(workload)
    data = {
        role: [list(map(_example, step)) for step in steps]
        for role, steps in training["examples"].items()
    }
    steps, losses = len(data[POLICY]), method_of(config).losses(config)
    mesh = make_mesh(jax.devices()[:1])
    stored = safetensors.numpy.load_file(training["adapters"])
    weights = jax.device_put(traverse_util.unflatten_dict(stored, "/"))
    frozen = laid_out(model, {"params": params}, mesh)
    trainer = functools.cache(lambda model: Trainer(model, frozen, mesh, config))

    def fit(model: Transformer, role: str, updates: int) -> dict[str, float]:
        rows: list[dict[str, float]] = []
        (loss, is_taught), phase = losses[role], FitConfig(epochs=updates, batch_size=steps)
        teacher = weights[TEACHER] if is_taught else None
        fitted = trainer(model).fit(
            weights[role], [data[role]], loss, phase, 0, rows.append, teacher
        )
        jax.block_until_ready(fitted)
        return {name: rows[0][name] for name in ("loss", "gradient_norm")}

    def repeat(updates: int = training["updates"]) -> list[dict[str, float]]:
        return [fit(model, role, updates) for role in data]

    _, warm_up = timed(lambda: repeat(1))
    rates = [training["updates"] * steps / steady(repeat)[1] for _ in range(training["repeats"])]
    compiling, exact = compile_seconds(), dataclasses.replace(model, lora_dropout=0.0)
    works = [training_work(model.arch, config.model.lora_rank, each) for each in data.values()]
    flops, tokens = (sum(each) / steps for each in zip(*works, strict=True))
    return Result(
        rates=rates,
        outputs={role: fit(exact, role, 1) for role in data},
        warm_up_seconds=warm_up,
        settings={"jax": jax.__version__, "device": jax.default_backend()},
        details={
            "flops_per_decision_step": flops,
            "tokens_per_decision_step": tokens,
            "compile_seconds": compiling,
        },
    )


def _example(fields: dict[str, Any]) -> Example:
    return Example(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})


if __name__ == "__main__":
    serve(measure)
