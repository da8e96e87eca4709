"""A layer's cache in blocks of tokens, which plain JAX reads in a loop."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from comap_jax.inference.cache.placement import Placement, Vectors
from comap_jax.model import attention
from comap_jax.model.matmul import on_cpu

BLOCK = 64
"""The smallest block. Long contexts get larger ones, so that reading takes few turns of a loop."""
_LARGEST_BLOCK = 512
_CORE_CACHE_BYTES = 2**20
Store = Float[Array, "slots blocks kv_heads block head_width"]


class Blocks(NamedTuple):
    """A CPU keeps keys with their last two axes swapped: it reads them about a tenth faster so."""

    keys: Store
    values: Store

    @staticmethod
    def shapes(slots: int, length: int, kv_heads: int, width: int) -> list[tuple[int, ...]]:
        block = min(BLOCK * math.ceil(length / (8 * BLOCK)), _LARGEST_BLOCK)
        outer = slots, -(-length // block), kv_heads
        return [
            (*outer, width, block) if on_cpu() else (*outer, block, width),
            (*outer, block, width),
        ]

    def copy_prefix(
        self, source: Int[Array, ""], target: Int[Array, ""], length: Int[Array, ""]
    ) -> "Blocks":
        """Takes a stack of layers too."""

        def copy(j: Array, store: Store) -> Store:
            stack = (0,) * (store.ndim - 5)
            block = store[..., source, j, :, :, :][..., None, None, :, :, :]
            return jax.lax.dynamic_update_slice(store, block, (*stack, target, j, 0, 0, 0))

        blocks = -(-length // self.values.shape[-2])
        return jax.lax.fori_loop(0, blocks, lambda j, x: Blocks(*(copy(j, s) for s in x)), self)

    def write(self, k: Vectors, v: Vectors, at: Placement) -> "Blocks":
        _, per_slot, kv_heads, size, width = self.values.shape
        slots, positions = at.per_token()

        def in_lines(store: Store, new: Vectors) -> Store:
            head = (slots * per_slot + positions // size)[:, None] * kv_heads + jnp.arange(kv_heads)
            lines, offsets = store.reshape(-1, width), positions[:, None]
            line = jnp.where(offsets >= 0, head * size + offsets % size, len(lines))
            return lines.at[line].set(new, mode="drop").reshape(store.shape)

        def in_columns(store: Store, new: Vectors) -> Store:
            offsets = jnp.where(positions >= 0, positions, per_slot * size)[:, None, None]
            block, column = jnp.divmod(offsets, size)
            where = slots[:, None, None], block, *jnp.ogrid[:kv_heads, :width], column
            return store.at[where].set(new, mode="drop")

        return Blocks(
            (in_columns if on_cpu() else in_lines)(self.keys, k), in_lines(self.values, v)
        )

    def read(self, q: Vectors, at: Placement) -> Vectors:
        """The work follows the texts in the batch, not the cache's size."""
        (keys, values), (kv_heads, size) = self, self.values.shape[2:4]

        def some(rows: tuple[Array, Array, Array]) -> Array:
            queries, slots, depths = rows

            def block(j: Array) -> tuple[Array, Array, Array]:
                visible = j * size + jnp.arange(size) <= depths[..., None]
                return keys[slots, j], values[slots, j], visible

            count, key_axes = depths.max() // size + 1, "dk" if on_cpu() else "kd"
            out, _ = attention.attend_in_blocks(queries, block, count, key_axes)
            return jnp.where(depths[:, None, :, None] < 0, 0, out)

        rows, depths = at.to_rows(q), jnp.repeat(at.positions, q.shape[1] // kv_heads, axis=1)
        together = _rows_at_once(len(rows), keys)
        groups = jax.tree.map(
            lambda x: x.reshape(-1, together, *x.shape[1:]),
            (attention.group(rows, kv_heads), at.slots, depths),
        )
        out = jax.lax.map(some, groups)
        return at.from_rows(attention.ungroup(out.reshape(len(rows), *out.shape[2:]), like=rows))


def _rows_at_once(rows: int, store: Store) -> int:
    """A CPU reads as many rows as fit a core's cache, each group only as far as its own texts."""
    if not on_cpu():
        return rows
    most = _CORE_CACHE_BYTES // (2 * store.dtype.itemsize * math.prod(store.shape[2:]))
    return max(n for n in range(1, rows + 1) if rows % n == 0 and n <= max(most, 1))
