"""`--mode=plan`: compiles a config for TPUs or GPUs, without them, and says whether it fits."""

import math
from typing import NamedTuple

import rich
from rich.table import Table

from comap_jax.config import method_of
from comap_jax.errors import UserError
from comap_jax.model import huggingface
from comap_jax.model.architecture import Architecture
from comap_jax.modes.plan import footprint, hours, machines, traffic
from comap_jax.modes.plan.footprint import Phase
from comap_jax.modes.plan.machines import GIB, Gpu
from comap_jax.schema import Config
from comap_jax.training.mesh import choose_shape, make_mesh


class Plan(NamedTuple):
    """What the compiler says of a config."""

    title: str
    phases: dict[str, Phase]
    steps: dict[str, traffic.Traffic]
    """Of each compiled step, on GPUs."""
    playing_weights: int
    arch: Architecture
    flops: float
    """The peak rate of all the devices."""


def run(config: Config, topology: str) -> None:
    chip, found = machines.parse(topology)[0], measure(config, topology)
    title, phases, steps, *_ = found
    table = Table("GiB per chip", "Weights", "Optimiser", "Caches", "Step", "Total", title=title)
    for name, phase in phases.items():
        sizes = [*phase, sum(phase)]
        table.add_row(name, *(f"{x / GIB:.2f}" if x < math.inf else "too large" for x in sizes))
    rich.print(table)
    if isinstance(chip, Gpu):
        table = Table("One call", "GiB moved", "Their milliseconds", "Collectives", "Host's loops")
        for name, step in steps.items():
            moved = f"{step.bytes / GIB:.2f}", f"{1000 * step.bytes / chip.bandwidth:.1f}"
            counts = f"{step.collectives}", f"{step.open_loops}"
            table.add_row(name.replace("_", " "), *moved, *counts)
        rich.print(table)

    name = max(phases, key=lambda name: sum(phases[name]))
    if (peak := sum(phases[name]) / GIB) <= chip.gib:
        print(f"It fits: {peak:.2f} of {chip.gib:.2f} GiB, in the {name} phase.")
    else:
        keys = "rollout.slots" if name == "playing" else "train.row_length or train.loss_chunk"
        print(
            f"It does not fit: the {name} phase needs more than {chip.gib:.2f} GiB. "
            f"Take more or larger chips, or lower {keys}."
        )
    if method_of(config).trained_roles(config):
        print(_hours(config, found))


def measure(config: Config, topology: str) -> Plan:
    """Call it before JAX starts its devices."""
    chip, size = machines.parse(topology)
    if config.model.url:
        raise UserError("This config's model is on a server, so there is nothing to plan.")
    if config.model.from_scratch:
        raise UserError(f"{config.model.name} fits any chip. Plan a hub id or a folder.")
    every, own = chip.devices(size)
    arch = huggingface.read_architecture(config.model.name, config.model.revision)
    shape = choose_shape(config.mesh, arch.kv_heads, chip.platform, len(every), len(own))
    mesh = make_mesh(every, shape)
    found = footprint.measure(config, arch, mesh, own, chip.gib * GIB)
    axes = ", ".join(f"{axis} {size}" for axis, size in mesh.shape.items())
    playing = f"{len(found.replicas)} by {found.replicas[0].size}"
    title = f"{topology}: training on {axes}; a host's replicas by their chips: {playing}"
    counted = found.steps.items() if isinstance(chip, Gpu) else ()
    steps = {name: traffic.count(step.as_text() or "") for name, step in counted if step}
    return Plan(title, found.phases, steps, found.playing_weights, arch, len(every) * chip.flops)


def _hours(config: Config, found: Plan) -> str:
    try:
        bounds = hours.at_least(config, found.arch, found.flops)
    except UserError as error:
        return f"A bound on the hours needs the tokenizer and the environment. {error}"
    each = ", or ".join(f"{bound:.2g} if episodes last {how}" for how, bound in bounds.items())
    return f"Hours at the least, to train on each episode's text at the peak rate: {each}."
