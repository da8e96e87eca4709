"""A layer's cache with each slot in one piece, which cuDNN reads in place, to the slot's length."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from comap_jax.inference.cache.placement import Placement, Vectors
from comap_jax.model import kernels
from comap_jax.model.architecture import Architecture
from comap_jax.model.kernels import gpu

TILE = 128
"""The most keys that cuDNN reads at a time."""
Store = Float[Array, "slots length kv_heads head_width"]


class Contiguous(NamedTuple):
    """Queries are taken to their slots, since taking keys to their queries would copy them."""

    keys: Store
    values: Store

    @staticmethod
    def shapes(slots: int, length: int, kv_heads: int, width: int) -> list[tuple[int, ...]]:
        return [(slots, length + -length % TILE, kv_heads, width)] * 2

    def copy_prefix(
        self, source: Int[Array, ""], target: Int[Array, ""], length: Int[Array, ""]
    ) -> "Contiguous":
        """A whole slot is copied sooner than a loop would turn."""
        return Contiguous(*(store.at[target].set(store[source]) for store in self))

    def write(self, k: Vectors, v: Vectors, at: Placement) -> "Contiguous":
        slots, positions = at.per_token()
        where = slots, jnp.where(positions >= 0, positions, self.keys.shape[1])
        keys, values = self.keys.at[where], self.values.at[where]
        return Contiguous(keys.set(k, mode="drop"), values.set(v, mode="drop"))

    def read(self, q: Vectors, at: Placement) -> Vectors:
        (slots, positions), (count, length) = at.per_token(), self.keys.shape[:2]
        real, most = positions >= 0, at.positions.shape[1] if at.packed is None else len(q)
        starts = jnp.full(count, length).at[slots].min(jnp.where(real, positions, length))
        lanes = jnp.where(real, positions - starts[slots], most)
        tokens = jnp.full((count, most), -1).at[slots, lanes].set(jnp.arange(len(q)), mode="drop")
        depths = jnp.where(tokens >= 0, positions[tokens], -1)
        out = gpu.prefix_attention(q[tokens], self.keys, self.values, depths)
        return jnp.where(real[:, None, None], out[slots, lanes], 0)


@functools.cache
def check(arch: Architecture) -> float:
    """Holds a packed prefill, and a pass of decoding after it, against plain attention."""
    length, lanes = TILE + 40, np.arange(TILE)
    chunks = np.stack([lanes, np.where(lanes < 5, lanes, -1), TILE + lanes])
    prompts = Placement(jnp.array([2, 0, 2]), jnp.where(chunks < length - 4, chunks, -1))
    passes = Placement(jnp.array([2, 1]), jnp.array([range(length - 4, length), [-1] * 4]))

    def cached(q: Array, k: Array, v: Array) -> Array:
        shapes, outs = Contiguous.shapes(3, length, *k.shape[1:]), []
        layer = Contiguous(*(jnp.zeros(shape, k.dtype) for shape in shapes))
        for at in prompts.pack(2 * TILE), passes:
            slots, positions = at.per_token()
            layer = layer.write(k[positions], v[positions], at)
            places = jnp.where((slots == 2) & (positions >= 0), positions, length)
            outs.append(jnp.zeros_like(q).at[places].set(layer.read(q[positions], at), mode="drop"))
        return jnp.stack(outs).sum(0)

    plain = functools.partial(jax.nn.dot_product_attention, is_causal=True)
    inputs = kernels.random_heads(arch, "bfloat16", (length,), (length,))
    return kernels.check("rollout.attention", cached, plain, inputs)
