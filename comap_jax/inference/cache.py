"""The key-value cache: one slot for each episode in play, in blocks of tokens."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Bool, Float, Int

from comap_jax.model import attention
from comap_jax.model.matmul import on_cpu
from comap_jax.model.sharding import TENSOR, AnyMesh, per_device, spec
from comap_jax.model.transformer import Attend, InStack, Keys, Queries, Transformer

BLOCK = 64
"""The smallest block. Long contexts get larger ones, so that reading takes few turns of a loop."""
_LARGEST_BLOCK = 512
_CORE_CACHE_BYTES = 2**20
_BY_HEADS = [None, None, TENSOR]  # For stores, queries and keys alike.
Store = Float[Array, "slots blocks kv_heads block head_width"]
Cache = list[tuple[Store, Store]]
"""Each layer's keys and values. A CPU keeps keys with their last two axes swapped: it reads them
about a tenth faster so."""


def empty(model: Transformer, slots: int, length: int, mesh: Mesh | None = None) -> Cache:
    """On a mesh, each device holds its own heads. Scanned layers share one pair of stores."""
    return jax.tree.map(
        lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), shapes(model, slots, length, mesh)
    )


def shapes(model: Transformer, slots: int, length: int, mesh: AnyMesh | None) -> Cache:
    arch, block = model.arch, min(BLOCK * math.ceil(length / (8 * BLOCK)), _LARGEST_BLOCK)
    stack = [arch.layers] if model.scan else []
    outer = *stack, slots, -(-length // block), arch.kv_heads
    where = NamedSharding(mesh, spec(mesh, [None] * len(stack) + _BY_HEADS)) if mesh else None
    values, swapped = (
        jax.ShapeDtypeStruct((*outer, *inner), model.dtype, sharding=where)
        for inner in [(block, arch.head_width), (arch.head_width, block)]
    )
    return [(swapped if on_cpu() else values, values)] * (1 if model.scan else arch.layers)  # type: ignore[list-item]


@functools.partial(jax.jit, donate_argnames="cache")
def copy_prefix(
    cache: Cache, source: Int[Array, ""], target: Int[Array, ""], length: Int[Array, ""]
) -> Cache:
    """Gives one slot the first `length` tokens of another, and spoils what it held past them."""

    def copy(j: Array, store: Store) -> Store:
        stack = (0,) * (store.ndim - 5)
        block = store[..., source, j, :, :, :][..., None, None, :, :, :]
        return jax.lax.dynamic_update_slice(store, block, (*stack, target, j, 0, 0, 0))

    blocks = -(-length // cache[0][1].shape[-2])
    return jax.lax.fori_loop(
        0, blocks, lambda j, cache: jax.tree.map(functools.partial(copy, j), cache), cache
    )


def over_slots(
    slots: Int[Array, " rows"],
    positions: Int[Array, "rows tokens"],
    real: Bool[Array, "rows tokens"],
) -> Attend:
    """Returns the `attend` that writes each real token into its slot, then reads the slot so far.

    All rows are written before any is read, so one long prompt can fill several rows. What lies
    past a token's position is never read, which is how a branch is dropped. The work follows the
    texts in the batch, not the cache's size.
    """

    locally = per_device(_attend, [_BY_HEADS] * 4 + [[]] * 3, _BY_HEADS)

    def attend(q: Queries, k: Keys, v: Keys, cache: Any) -> tuple[Queries, Any]:
        if not isinstance(cache, InStack):
            return locally(q, k, v, cache, slots, positions, real)
        layers, count = cache.cache[0].shape[:2]  # Each layer's slots follow the last one's.
        joined = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), cache.cache)
        out, joined = locally(q, k, v, joined, cache.layer * count + slots, positions, real)
        stacked = jax.tree.map(lambda x: x.reshape(layers, count, *x.shape[1:]), joined)
        return out, cache._replace(cache=stacked)

    return attend


@jax.jit
def _attend(
    q: Queries,
    k: Keys,
    v: Keys,
    cache: tuple[Store, Store],
    slots: Int[Array, " rows"],
    positions: Int[Array, "rows tokens"],
    real: Bool[Array, "rows tokens"],
) -> tuple[Queries, tuple[Store, Store]]:
    _, per_slot, kv_heads, size, width = cache[1].shape

    def write(store: Store, new: Keys) -> Store:
        block = slots[:, None] * per_slot + positions // size
        head = block[..., None] * kv_heads + jnp.arange(kv_heads)
        lines = store.reshape(-1, width)
        line = jnp.where(real[..., None], head * size + positions[..., None] % size, len(lines))
        return lines.at[line].set(new, mode="drop").reshape(store.shape)

    def write_swapped(store: Store, new: Keys) -> Store:
        block, column = jnp.divmod(
            jnp.where(real, positions, per_slot * size)[..., None, None], size
        )
        at = slots[:, None, None, None], block, *jnp.ogrid[:kv_heads, :width], column
        return store.at[at].set(new, mode="drop")

    keys, values = (write_swapped if on_cpu() else write)(cache[0], k), write(cache[1], v)

    def read(rows: tuple[Array, Array, Array]) -> Array:
        queries, slots, depths = rows

        def block(j: Array) -> tuple[Array, Array, Array]:
            visible = j * size + jnp.arange(size) <= depths[..., None]
            return keys[slots, j].mT if on_cpu() else keys[slots, j], values[slots, j], visible

        out, _ = attention.attend_in_blocks(queries, block, 0, depths.max() // size + 1)
        return jnp.where(depths[:, None, :, None] < 0, 0, out)

    depths = jnp.repeat(jnp.where(real, positions, -1), q.shape[2] // kv_heads, axis=1)
    together = _rows_at_once(len(q), keys)
    groups = jax.tree.map(
        lambda x: x.reshape(-1, together, *x.shape[1:]),
        (attention.group(q, kv_heads), slots, depths),
    )
    out = jax.lax.map(read, groups)
    return attention.ungroup(out.reshape(len(q), *out.shape[2:]), like=q), (keys, values)


def _rows_at_once(rows: int, store: Store) -> int:
    """A CPU reads as many rows as fit a core's cache, each group only as far as its own texts."""
    if not on_cpu():
        return rows
    most = _CORE_CACHE_BYTES // (2 * store.dtype.itemsize * math.prod(store.shape[2:]))
    return max(n for n in range(1, rows + 1) if rows % n == 0 and n <= max(most, 1))
