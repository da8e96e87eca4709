"""The key-value cache: one slot for each episode in play, in blocks of tokens."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from comap_jax.model import attention
from comap_jax.model.transformer import Attend, Keys, Queries, Transformer

BLOCK = 64
Store = Float[Array, "slots blocks kv_heads BLOCK head_width"]
Cache = list[tuple[Store, Store]]
"""Each layer's keys and values."""


def empty(model: Transformer, slots: int, length: int) -> Cache:
    arch = model.arch
    shape = slots, -(-length // BLOCK), arch.kv_heads, BLOCK, arch.head_width
    return [
        (jnp.zeros(shape, model.dtype), jnp.zeros(shape, model.dtype)) for _ in range(arch.layers)
    ]


def over_slots(
    slots: Int[Array, " rows"],
    positions: Int[Array, "rows tokens"],
    real: Bool[Array, "rows tokens"],
) -> Attend:
    """Returns the `attend` that writes each real token into its slot, then reads the slot so far.

    All rows are written before any is read, so one long prompt can fill several rows. What lies
    past a token's position is never read, which is how a branch is dropped. The work follows the
    longest text in the batch, not the cache's size.
    """
    blocks = jnp.where(real, positions, 0).max() // BLOCK + 1

    def write(store: Store, new: Keys) -> Store:
        _, per_slot, kv_heads, _, width = store.shape
        block = slots[:, None] * per_slot + positions // BLOCK
        head = block[..., None] * kv_heads + jnp.arange(kv_heads)
        lines = store.reshape(-1, width)
        line = jnp.where(real[..., None], head * BLOCK + positions[..., None] % BLOCK, len(lines))
        return lines.at[line].set(new, mode="drop").reshape(store.shape)

    def attend(
        q: Queries, k: Keys, v: Keys, cache: tuple[Store, Store]
    ) -> tuple[Queries, tuple[Store, Store]]:
        keys, values = write(cache[0], k), write(cache[1], v)
        depth = jnp.repeat(positions, q.shape[2] // k.shape[2], axis=1)[..., None]

        def block(j: Array) -> tuple[Array, Array, Array]:
            return keys[slots, j], values[slots, j], j * BLOCK + jnp.arange(BLOCK) <= depth

        out, _ = attention.attend_in_blocks(attention.group(q, k.shape[2]), block, 0, blocks)
        return attention.ungroup(out, like=q), (keys, values)

    return attend
