"""What one chip holds in each phase of a method's costliest stage."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh
from jax.stages import Compiled, Traced

from comap_jax.config import method_of
from comap_jax.inference.replicas import most_that_fit
from comap_jax.model import sharding
from comap_jax.model.architecture import Architecture
from comap_jax.modes.plan import tracing
from comap_jax.runner import build
from comap_jax.schema import Config
from comap_jax.training.mesh import replica_meshes


class Phase(NamedTuple):
    """Bytes on each chip."""

    weights: int
    optimizer: int = 0
    """Its moments, and the sum of an update's gradients."""
    caches: int = 0
    step: float = 0
    """The largest compiled step's scratch and new outputs. Infinite if the compiler refused it."""


class Footprint(NamedTuple):
    phases: dict[str, Phase]
    steps: dict[str, Compiled | None]
    """None is too large."""
    replicas: list[Mesh]
    """Those of one host."""
    playing_weights: int
    """Of one role, on each chip."""


def measure(
    config: Config, arch: Architecture, mesh: Mesh, own: Sequence[jax.Device], memory: float
) -> Footprint:
    """Compiles the steps for the training mesh, and for a replica on a host's `own` devices."""
    method, platform = method_of(config), own[0].platform
    model = build.transformer(config, arch, platform, memory)
    player = build.player(config, model, platform, memory * len(own))
    acting = len(method.acting_roles(config))
    held, sizes = tracing.weights(config, model, mesh), tracing.engine_capacity(config)
    roles, devices = [held.role] * acting, (mesh.size, len(own))
    most = (
        most_that_fit(player, held.frozen, roles, sizes, devices, memory)
        if platform == "gpu"
        else 1
    )
    local, *_ = replicas = replica_meshes(mesh, arch.kv_heads, config.mesh.replicas or most, own)
    handed = tracing.handed_over(player, held, local)
    traced = tracing.training(config, model, held, mesh)
    traced |= tracing.playing(sizes, player, handed, local)
    compiled = {name: _compiled(each) for name, each in traced.items()}
    step = {name: _needs(each) if each else math.inf for name, each in compiled.items()}

    role, frozen = per_chip(held.role), per_chip(held.frozen)
    stage = changed = frozen + len(method.roles(config)) * role  # The roles as the stage began.
    phases = {"loading": Phase(frozen + role, step=model.scan * frozen)}
    optimizer = per_chip(tracing.optimizer_state(config, held.role, mesh)) + role
    for name, (_, has_teacher) in method.losses(config).items():
        changed += (1 + has_teacher) * role
        largest = max(step[name], step["update"])
        phases[name.replace("_", " ")] = Phase(changed, optimizer, step=largest)

    # Where meshes and layouts are the same, playing shares the frozen weights with training.
    shared = model == player and mesh.size == local.size and frozen == per_chip(handed.frozen)
    playing = stage + acting * per_chip(handed.role) + (0 if shared else per_chip(handed.frozen))
    in_transit = per_chip(sharding.abstract(mesh, handed.role))
    caches = acting * per_chip(tracing.caches(sizes, player, local))
    phases |= {
        "handover": Phase(playing, step=in_transit + _largest(handed)),
        "playing": Phase(playing, caches=caches, step=max(step["prefill"], step["decode"])),
    }
    return Footprint(phases, compiled, replicas, per_chip(handed))


def per_chip(tree: Any) -> int:
    return sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree)
    )


def _largest(tree: Any) -> int:
    return max(map(per_chip, jax.tree.leaves(tree)))


def _compiled(step: Traced) -> Compiled | None:
    try:
        return step.lower().compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None


def _needs(step: Compiled) -> float:
    memory = step.memory_analysis()
    assert memory is not None
    new = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return new + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
