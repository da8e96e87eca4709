"""The TPU slices and GPUs that can be planned for, as devices that their compilers know."""

import dataclasses
import importlib.util
import os
import re
from collections.abc import Sequence

import jax
from jax.experimental import topologies

from comap_jax.errors import UserError, missing_extra

GIB = 2**30
GPUS_ON_A_HOST = 8
# libtpu reads these as it is loaded. They keep it from asking a cloud host what it runs on.
WITHOUT_A_TPU = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # Its lock is for chips, and a plan uses none.
}


@dataclasses.dataclass(frozen=True)
class Tpu:
    """A generation of TPU: its memory, its layout on hosts, and how to compile for it."""

    gib: float
    """What the compiler lets a program use."""
    flops: float
    """Its peak rate in bfloat16."""
    host: str
    """The chips of one host in a slice of several."""
    most_on_one_host: int
    compiler_name: str
    options: dict[str, str]

    platform = "tpu"

    def devices(self, grid: str) -> tuple[Sequence[jax.Device], Sequence[jax.Device]]:
        """Returns those of the slice, and those of one host."""
        if not importlib.util.find_spec("libtpu"):
            raise missing_extra("A plan, which uses the TPU compiler,", "tpu")
        os.environ.update(WITHOUT_A_TPU)
        jax.config.update("jax_platforms", "cpu")
        if "JAX_OPTIMIZATION_LEVEL" not in os.environ:
            jax.config.update("jax_optimization_level", "O0")  # Minutes sooner, for like memory.
        every = self._described(grid)
        return every, every if len(every) <= self.most_on_one_host else self._described(self.host)

    def _described(self, grid: str) -> list[jax.Device]:
        name = f"{self.compiler_name}:{grid}"
        try:
            return topologies.get_topology_desc(name, "tpu", **self.options).devices
        except jax.errors.JaxRuntimeError as error:
            raise UserError(f"The compiler knows no slice {grid} of this TPU: {error}") from error


@dataclasses.dataclass(frozen=True)
class Gpu:
    """A card's nominal figures. None has been checked against a real card."""

    capability: tuple[int, int]
    memory_gib: float
    bandwidth: float
    """Bytes a second."""
    flops: float
    """Its peak rate in bfloat16, without sparsity."""
    cores: int
    l2_mib: int
    shared_kib: int

    platform = "gpu"

    @property
    def gib(self) -> float:
        """What JAX takes of the card."""
        return self.memory_gib * float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", 0.75))

    def devices(self, count: str) -> tuple[Sequence[jax.Device], Sequence[jax.Device]]:
        """Returns all of them, and those of one host."""
        if not any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
            raise missing_extra("A plan, which uses the GPU compiler,", "cuda")
        jax.config.update("jax_platforms", "cpu")
        own = min(int(count), GPUS_ON_A_HOST)
        every = topologies.get_topology_desc(
            "plan", "cuda", target_config=self._target(), topology=f"1x{int(count) // own}x{own}"
        ).devices
        return every, every[:own]

    def _target(self) -> str:
        """XLA's description of a device. Clock rates only steer its choice of kernels."""
        (major, minor), shared = self.capability, 1024 * self.shared_kib
        return f"""platform_name: "CUDA" gpu_device_info {{
            cuda_compute_capability {{major: {major} minor: {minor}}}
            core_count: {self.cores} fpus_per_core: {64 if self.capability == (8, 0) else 128}
            clock_rate_ghz: 1.8 memory_bandwidth: {self.bandwidth:.0f}
            device_memory_size: {self.memory_gib * GIB:.0f} l2_cache_size: {self.l2_mib * 2**20}
            threads_per_warp: 32 threads_per_block_limit: 1024
            threads_per_core_limit: {1536 if minor else 2048}
            shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared - 1024}
            shared_memory_per_core: {shared}
            registers_per_core_limit: 65536 registers_per_block_limit: 65536
            block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        }}"""


TPUS = {
    "v5e": Tpu(15.75, 197e12, "2x2", 8, "v5e", {}),
    "v6e": Tpu(31.25, 918e12, "2x2", 8, "v6e", {}),
    "v5p": Tpu(95.74, 459e12, "2x2x1", 4, "v5", {"chip_config_name": "megacore"}),
}
GPUS = {
    "a100": Gpu((8, 0), 79, 2.039e12, 312e12, 108, 40, 164),
    "h100": Gpu((9, 0), 79, 3.35e12, 989e12, 132, 50, 228),
    "h200": Gpu((9, 0), 139, 4.8e12, 989e12, 132, 50, 228),
    "l4": Gpu((8, 9), 22, 0.3e12, 121e12, 58, 48, 100),
}
"""The SXM versions, and the A100 with 80 GB."""


def parse(topology: str) -> tuple[Tpu | Gpu, str]:
    """Returns the kind of device, and its grid or count."""
    name, colon, size = topology.strip().lower().partition(":")
    if (tpu := TPUS.get(name)) and re.fullmatch(re.sub(r"\d", r"[1-9]\\d?", tpu.host), size):
        return tpu, size
    if name in GPUS and re.fullmatch(r"[1-9]\d{0,2}", count := size if colon else "1"):
        if int(count) > GPUS_ON_A_HOST and int(count) % GPUS_ON_A_HOST:
            raise UserError(f"A plan takes up to {GPUS_ON_A_HOST} GPUs, or hosts of that many.")
        return GPUS[name], count
    raise UserError(
        "--topology must be like v5e:4x4, v6e:2x4 or v5p:2x2x1, or be A100, H100, H200 or L4 with "
        f"a count below 1,000, like H100:8. It is {topology!r}."
    )
