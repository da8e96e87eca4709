"""One update of each role with the trainer: packing, gradient, optimiser and EMA."""

from typing import Any

import jax
import safetensors.numpy
from flax import traverse_util

from benchmarks.speed.flops import training_flops
from benchmarks.speed.ours.compilation import compile_seconds, steady
from benchmarks.speed.protocol import Result, Workload, serve, timed
from comap_jax.config import resolve
from comap_jax.core import POLICY, WORLD_MODEL, FitConfig
from comap_jax.data.trees import Example
from comap_jax.methods.comap.agent import TEACHER
from comap_jax.methods.comap.losses import PolicyLoss, WorldModelLoss
from comap_jax.model import huggingface
from comap_jax.model.transformer import Transformer
from comap_jax.training.mesh import make_mesh
from comap_jax.training.trainer import Trainer

TRAIN = {"row_length": 4096, "row_step": 256, "block": 256, "loss_chunk": 128}


def measure(workload: Workload) -> Result:
    training, checkpoint = workload["training"], huggingface.locate(workload["model"])
    settings, rank = training["settings"], training["settings"]["lora_rank"]
    data = {
        role: [list(map(_example, step)) for step in steps]
        for role, steps in training["examples"].items()
    }
    steps = len(data[POLICY])
    weights = traverse_util.unflatten_dict(safetensors.numpy.load_file(training["adapters"]), "/")
    model = Transformer(
        checkpoint.arch, workload["dtype"], settings["lora_alpha"] / rank, remat=settings["remat"]
    )
    frozen = {"params": huggingface.read_params(checkpoint, workload["dtype"])}
    trainer = Trainer(model, frozen, make_mesh(jax.devices()[:1]), resolve({"train": TRAIN}))
    phase = FitConfig(epochs=1, batch_size=steps)
    objectives = {
        POLICY: PolicyLoss(settings["alpha"], settings["beta"]),
        WORLD_MODEL: WorldModelLoss(0.0, settings["eta"], "forward_kl"),
    }

    def update(role: str) -> dict[str, float]:
        rows: list[dict[str, float]] = []
        teacher = weights[TEACHER] if role == WORLD_MODEL else None
        jax.block_until_ready(
            trainer.fit(
                weights[role], [data[role]], objectives[role], phase, 0, rows.append, teacher
            )
        )
        return {name: rows[0][name] for name in ("loss", "gradient_norm")}

    def update_both() -> dict[str, dict[str, float]]:
        return {role: update(role) for role in objectives}

    outputs, warm_up = timed(update_both)
    flops = sum(training_flops(checkpoint.arch, rank, each) for each in data.values())
    return Result(
        rates=[steps / steady(update_both)[1] for _ in range(training["repeats"])],
        outputs=outputs,
        warm_up_seconds=warm_up,
        settings={"jax": jax.__version__, "device": jax.default_backend(), **TRAIN},
        details={"flops_per_decision_step": flops / steps, "compile_seconds": compile_seconds()},
    )


def _example(fields: dict[str, Any]) -> Example:
    return Example(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})


if __name__ == "__main__":
    serve(measure)
