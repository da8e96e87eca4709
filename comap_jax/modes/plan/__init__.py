"""`--mode=plan`: compiles a config for a TPU slice, without it, and says whether it fits."""

import importlib.util
import math
import os
import re
from typing import NamedTuple

import jax
import rich
from jax.experimental import topologies
from rich.table import Table

from comap_jax.errors import UserError, missing_extra
from comap_jax.model import huggingface
from comap_jax.modes.plan import footprint
from comap_jax.modes.plan.footprint import Phase
from comap_jax.runner import build
from comap_jax.schema import Config
from comap_jax.training.mesh import choose_shape, local_mesh, make_mesh

GIB = 2**30
# libtpu reads these as it is loaded. They keep it from asking a cloud host what it runs on.
WITHOUT_A_TPU = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # Its lock is for chips, and a plan uses none.
}


class Chip(NamedTuple):
    """A generation of TPU: its memory, its layout on hosts, and how to compile for it."""

    gib: float
    """What the compiler lets a program use."""
    host: str
    """The chips of one host in a slice of several."""
    most_on_one_host: int
    compiler_name: str
    options: dict[str, str]


CHIPS = {
    "v5e": Chip(15.75, "2x2", 8, "v5e", {}),
    "v6e": Chip(31.25, "2x2", 8, "v6e", {}),
    "v5p": Chip(95.74, "2x2x1", 4, "v5", {"chip_config_name": "megacore"}),
}


def run(config: Config, topology: str) -> None:
    chip, (phases, title) = _parse(topology)[0], measure(config, topology)
    table = Table("GiB per chip", "Weights", "Optimiser", "Caches", "Step", "Total", title=title)
    for name, phase in phases.items():
        sizes = [*phase, sum(phase)]
        table.add_row(name, *(f"{x / GIB:.2f}" if x < math.inf else "too large" for x in sizes))
    rich.print(table)

    name = max(phases, key=lambda name: sum(phases[name]))
    if (peak := sum(phases[name]) / GIB) <= chip.gib:
        print(f"It fits: {peak:.2f} of {chip.gib} GiB, in the {name} phase.")
    else:
        keys = "rollout.slots" if name == "playing" else "train.row_length or train.loss_chunk"
        print(
            f"It does not fit: the {name} phase needs more than {chip.gib} GiB. "
            f"Take a larger slice, or lower {keys}."
        )


def measure(config: Config, topology: str) -> tuple[dict[str, Phase], str]:
    """Returns the phases, and a line on the meshes. Call it before JAX starts its devices."""
    chip, grid = _parse(topology)
    if config.model.url:
        raise UserError("This config's model is on a server, so there is nothing to plan.")
    if config.model.from_scratch:
        raise UserError(f"{config.model.name} fits any chip. Plan a hub id or a folder.")
    if not importlib.util.find_spec("libtpu"):
        raise missing_extra("A plan, which uses the TPU compiler,", "tpu")
    os.environ.update(WITHOUT_A_TPU)
    jax.config.update("jax_platforms", "cpu")
    if "JAX_OPTIMIZATION_LEVEL" not in os.environ:
        jax.config.update("jax_optimization_level", "O0")  # Minutes sooner, for like memory.

    def devices(grid: str) -> list[jax.Device]:
        name = f"{chip.compiler_name}:{grid}"
        try:
            return topologies.get_topology_desc(name, "tpu", **chip.options).devices
        except jax.errors.JaxRuntimeError as error:
            raise UserError(f"The compiler knows no slice {topology}: {error}") from error

    arch = huggingface.read_architecture(config.model.name, config.model.revision)
    every = devices(grid)
    own = every if len(every) <= chip.most_on_one_host else devices(chip.host)
    mesh = make_mesh(every, choose_shape(config.mesh, arch.kv_heads, "tpu", len(every), len(own)))
    local = local_mesh(mesh, arch.kv_heads, own)
    axes = ", ".join(f"{axis} {size}" for axis, size in mesh.shape.items())
    title = f"{topology}: training on {axes}; playing on {local.size} chips a host"
    model = build.transformer(config, arch, "tpu")
    return footprint.measure(config, model, mesh, local), title


def _parse(topology: str) -> tuple[Chip, str]:
    name, _, grid = topology.strip().lower().partition(":")
    chip = CHIPS.get(name)
    if not chip or not re.fullmatch(re.sub(r"\d", r"[1-9]\\d?", chip.host), grid):
        raise UserError(f"--topology must be like v5e:4x4, v6e:2x4 or v5p:2x2x1, not {topology!r}.")
    return chip, grid
