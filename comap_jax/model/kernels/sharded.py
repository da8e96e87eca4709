"""Runs a kernel on each device of a mesh: XLA cannot split a kernel's work by itself."""

import dataclasses
import functools

import jax
from jax.sharding import Mesh, PartitionSpec

from comap_jax.errors import UserError
from comap_jax.model.attention import Ends
from comap_jax.model.kernels import gpu, tpu
from comap_jax.model.transformer import Keys, Queries

KERNELS = {"tpu": tpu.tree_attention, "gpu": gpu.tree_attention}


@dataclasses.dataclass(frozen=True)
class ShardedKernel:
    """A `TreeAttention`. Each device attends within its own rows."""

    mesh: Mesh
    platform: str
    interpret: bool = False

    def __post_init__(self) -> None:
        if self.platform not in KERNELS:
            raise UserError(f"train.attention=pallas needs a TPU or a GPU, not a {self.platform}.")

    def __call__(self, q: Queries, k: Keys, v: Keys, ends: Ends, block: int) -> Queries:
        kernel = functools.partial(KERNELS[self.platform], block=block, interpret=self.interpret)
        rows = PartitionSpec("data")
        return jax.shard_map(
            kernel, mesh=self.mesh, in_specs=rows, out_specs=rows, check_vma=False
        )(q, k, v, ends)
