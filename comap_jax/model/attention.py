"""Attention over token trees.

A row holds trees laid out depth first, and `ends[k]` closes the subtree of token `k`. So query
`q` sees key `k` exactly when `k <= q < ends[k]`. A plain causal sequence is the tree whose every
end is the row's length.
"""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from comap_jax.model.matmul import dot
from comap_jax.model.sharding import ROWS, TENSOR, per_device
from comap_jax.model.transformer import PRODUCT, Attend, Keys, Queries

Ends = Int[Array, "rows tokens"]
Grouped = Float[Array, "rows kv_heads queries head_width"]
"""Heads first. The query heads that share a key head are folded into the token axis."""
KeyBlock = Float[Array, "rows kv_heads keys head_width"]
Visible = Bool[Array, "rows queries keys"]
TreeAttention = Callable[[Queries, Keys, Keys, Ends, int], Queries]

HIDDEN_SCORE = -1e30  # Finite, so that a block with nothing visible gives no NaN.


def tree_mask(ends: Ends) -> Visible:
    index = jnp.arange(ends.shape[1])
    return (index <= index[:, None]) & (index[:, None] < ends[:, None])


def group(q: Queries, kv_heads: int) -> Grouped:
    """Folds the query heads of each key head into the token axis, token by token."""
    rows, tokens, _, width = q.shape
    q = q.reshape(rows, tokens, kv_heads, -1, width).swapaxes(1, 2)
    return q.reshape(rows, kv_heads, -1, width)


def ungroup(out: Grouped, like: Queries) -> Queries:
    rows, kv_heads, _, width = out.shape
    out = out.reshape(rows, kv_heads, like.shape[1], -1, width).swapaxes(1, 2)
    return out.reshape(like.shape).astype(like.dtype)


def _dot(subscripts: str, a: Array, b: Array) -> Array:
    return dot(subscripts, a.astype(b.dtype), b, out=jnp.float32)


def _scores(
    q: Grouped, k: KeyBlock, visible: Visible, key_axes: str = "kd"
) -> Float[Array, "rows kv_heads q keys"]:
    scores = _dot(f"rhqd,rh{key_axes}->rhqk", q, k) * q.shape[-1] ** -0.5
    return jnp.where(visible[:, None], scores, HIDDEN_SCORE)


def attend_in_blocks(
    q: Grouped,
    block: Callable[[Array], tuple[KeyBlock, KeyBlock, Visible]],
    count: Array,
    key_axes: str = "kd",
) -> tuple[Grouped, Float[Array, "rows kv_heads queries 1"]]:
    """Attends to `count` key blocks, one at a time, with a running softmax.

    With `key_axes` of `dk`, keys have their last two axes swapped. Undoing that would copy them.
    Returns the output and the log of each softmax's denominator, in float32.
    """

    def absorb(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        out, peak, total = carry
        k, v, visible = block(j)
        scores = _scores(q, k, visible, key_axes)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        out = out * decay + _dot("rhqk,rhkd->rhqd", weights, v)
        return out, new_peak, total * decay + weights.sum(-1, keepdims=True)

    zero = jnp.zeros((*q.shape[:-1], 1))
    start = (jnp.zeros(q.shape), zero + HIDDEN_SCORE, zero)
    out, peak, total = jax.lax.fori_loop(0, count, absorb, start)
    return out / total, peak + jnp.log(total)


def _cut(x: Array, size: int) -> Float[Array, "blocks rows kv_heads size last"]:
    return jnp.moveaxis(x.reshape(*x.shape[:2], -1, size, x.shape[-1]), 2, 0)


def _join(x: Array) -> Float[Array, "rows kv_heads tokens last"]:
    return jnp.moveaxis(x, 0, 2).reshape(*x.shape[1:3], -1, x.shape[-1])


def _visible(ends: Ends, i: Array, j: Array, q: Grouped, size: int) -> Visible:
    """The mask between query block `i` and key block `j`."""
    queries = i * size + jnp.arange(q.shape[2])[:, None] // (q.shape[2] // size)
    ends = jax.lax.dynamic_slice_in_dim(ends, j * size, size, axis=1)
    return (j * size + jnp.arange(size) <= queries) & (queries < ends[:, None])


def _visits(ends: Ends, size: int) -> tuple[Int[Array, "blocks blocks"], Int[Array, " blocks"]]:
    """For each query block, the key blocks that it sees in any row, and how many those are."""
    reach = ends.reshape(len(ends), -1, size).max((0, 2))
    index = jnp.arange(len(reach))
    seen = (index <= index[:, None]) & (reach > size * index[:, None])
    return jnp.argsort(~seen, stable=True), seen.sum(1)


@jax.custom_vjp
def _blockwise(q: Array, k: Array, v: Array, ends: Ends) -> Array:
    """Tree attention on arrays cut into blocks. It skips the blocks that no query sees."""
    return _forward(q, k, v, ends)[0]


def _forward(q: Array, k: Array, v: Array, ends: Ends) -> tuple[Array, tuple[Array, ...]]:
    size = k.shape[3]

    def query_block(xs: tuple[Array, ...]) -> tuple[Array, Array]:
        i, order, count, q_i = xs

        def key_block(n: Array) -> tuple[KeyBlock, KeyBlock, Visible]:
            return k[order[n]], v[order[n]], _visible(ends, i, order[n], q_i, size)

        return attend_in_blocks(q_i, key_block, count)

    out, log_total = jax.lax.map(query_block, (jnp.arange(len(q)), *_visits(ends, size), q))
    out, log_total = checkpoint_name((out, log_total), PRODUCT)
    return out, (q, k, v, ends, out, log_total)


def _backward(saved: tuple[Array, ...], d_out: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, ends, out, log_total = saved
    size = k.shape[3]

    def query_block(d_kv: tuple[Array, Array], xs: tuple[Array, ...]) -> tuple[Any, Array]:
        i, order, count, q_i, d_out_i, log_total_i, centre = xs
        # A CPU is twice as fast at a product that sums over its left operand's last axis.
        q_across, d_out_across = jax.lax.optimization_barrier((q_i.mT, d_out_i.mT))

        def key_block(n: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            j, (d_q, d_k, d_v) = order[n], carry
            weights = jnp.exp(_scores(q_i, k[j], _visible(ends, i, j, q_i, size)) - log_total_i)
            d_scores = weights * (_dot("rhqd,rhkd->rhqk", d_out_i, v[j]) - centre)
            d_scores *= q.shape[-1] ** -0.5
            return (
                d_q + _dot("rhqk,rhkd->rhqd", d_scores, k[j]),
                _add_at(d_k, j, _dot("rhdq,rhqk->rhdk", q_across, d_scores.astype(q.dtype))),
                _add_at(d_v, j, _dot("rhdq,rhqk->rhdk", d_out_across, weights.astype(v.dtype))),
            )

        d_q, d_k, d_v = jax.lax.fori_loop(0, count, key_block, (jnp.zeros(q_i.shape), *d_kv))
        return (d_k, d_v), d_q

    centres = jnp.sum(d_out * out, axis=-1, keepdims=True)
    xs = jnp.arange(len(q)), *_visits(ends, size), q, d_out.astype(v.dtype), log_total, centres
    (d_k, d_v), d_q = jax.lax.scan(query_block, (jnp.zeros(k.mT.shape),) * 2, xs)
    return d_q.astype(q.dtype), d_k.mT.astype(k.dtype), d_v.mT.astype(v.dtype), None


def _add_at(blocks: Array, j: Array, block: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(blocks, blocks[j] + block, j, axis=0)


_blockwise.defvjp(_forward, _backward)


@functools.partial(jax.jit, static_argnames="block")
def tree_attention(q: Queries, k: Keys, v: Keys, ends: Ends, block: int) -> Queries:
    """Never holds more than `block` by `block` scores per head, in value or gradient."""
    chex.assert_is_divisible(q.shape[1], block)
    kv_heads = k.shape[2]
    queries = _cut(group(q, kv_heads), block * q.shape[2] // kv_heads)
    keys, values = (_cut(x.swapaxes(1, 2), block) for x in (k, v))
    return ungroup(_join(_blockwise(queries, keys, values, ends)), like=q)


def over_trees(ends: Ends, block: int, attention: TreeAttention = tree_attention) -> Attend:
    """Returns the `attend` of rows of trees. Each device takes its own rows and heads."""
    heads = ROWS, None, TENSOR
    attend = per_device(
        lambda q, k, v, ends: attention(q, k, v, ends, block), [heads, heads, heads, [ROWS]], heads
    )
    return lambda q, k, v, cache: (attend(q, k, v, ends), cache)
