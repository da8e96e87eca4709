"""What one chip holds in each phase of a round, which is the stage that holds the most."""

import math
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh
from jax.stages import Traced
from ml_collections import ConfigDict

from comap_jax.model import sharding
from comap_jax.model.transformer import Transformer
from comap_jax.modes import tracing


class Phase(NamedTuple):
    """Bytes on each chip."""

    weights: int
    optimizer: int = 0
    """Its moments, and the sum of an update's gradients."""
    caches: int = 0
    step: float = 0
    """The largest compiled step's scratch and new outputs. Infinite if the compiler refused it."""


def measure(config: ConfigDict, model: Transformer, mesh: Mesh, local: Mesh) -> dict[str, Phase]:
    """Compiles the steps for the training mesh and for a host's own."""
    held = tracing.weights(config, model, mesh)
    handed = tracing.handed_over(model, held, local)
    traced = tracing.training(config, model, held, mesh)
    traced |= tracing.playing(config, model, handed, local)
    step = {name: _needs(each) for name, each in traced.items()}

    role = per_chip(held.role)
    stage = per_chip(held.frozen) + 3 * role  # The roles as the stage began.
    optimizer = per_chip(tracing.optimizer_state(config, held.role, mesh)) + role
    # Where the two meshes are the same, playing shares the frozen weights with training.
    shared = mesh.size == local.size and per_chip(held.frozen) == per_chip(handed.frozen)
    copies = 2 * per_chip(handed.role) + (0 if shared else per_chip(handed.frozen))
    in_transit = per_chip(sharding.abstract(mesh, handed.role))
    return {
        "loading": Phase(per_chip(held.frozen) + role, step=model.scan * per_chip(held.frozen)),
        "world model": Phase(
            stage + 2 * role, optimizer, step=max(step["world_model"], step["update"])
        ),
        "policy": Phase(stage + 3 * role, optimizer, step=max(step["policy"], step["update"])),
        "handover": Phase(stage + copies, step=in_transit + _largest(handed)),
        "playing": Phase(
            stage + copies,
            caches=2 * per_chip(tracing.caches(config, model, local)),
            step=max(step["prefill"], step["decode"]),
        ),
    }


def per_chip(tree: Any) -> int:
    return sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree)
    )


def _largest(tree: Any) -> int:
    return max(map(per_chip, jax.tree.leaves(tree)))


def _needs(step: Traced) -> float:
    try:
        memory = step.lower().compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return math.inf
    assert memory is not None
    new = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return new + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
