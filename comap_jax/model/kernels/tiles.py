"""For the TPU kernel: which tiles to visit, the arithmetic of one tile, and the custom VJP.

A tile is a square of scores. Its side divides the caller's block, so a kernel that skips every
empty tile skips every empty block.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from comap_jax.errors import UserError
from comap_jax.model.attention import HIDDEN_SCORE, Ends
from comap_jax.model.transformer import Keys, Queries

Ref = Any
"""A kernel's window on an array. Pallas has no public type for it."""
Vectors = Float[Array, "tile head_width"]
Scores = Float[Array, "tile tile"]
Visible = Bool[Array, "tile tile"]
Column = Float[Array, "tile 1"]
Softmax = tuple[Vectors, Column, Column]
"""A running softmax: the weighted sum of values, the largest score and the sum of weights."""
QueryTile = tuple[Vectors, Vectors, Float[Array, " tile"], Float[Array, " tile"]]
"""What the gradients need of some queries: `q`, `d_out`, `log_total` and `centre`."""
PerQuery = Float[Array, "rows heads tokens"]


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a kernel is compiled for, besides its shapes."""

    tile: int
    scale: float
    interpret: bool


def check(q: Queries, k: Keys, v: Keys, ends: Ends, block: int) -> None:
    """Refuses what the kernel cannot take."""
    rows, tokens, heads, width = q.shape
    chex.assert_shape([k, v], (rows, tokens, k.shape[2], width))
    chex.assert_shape(ends, (rows, tokens))
    types = sorted({x.dtype.name for x in (q, k, v)})
    if types not in (["float32"], ["bfloat16"]):
        raise UserError(
            f"The attention kernel takes either float32 or bfloat16, not {' with '.join(types)}."
        )
    if heads % k.shape[2]:
        raise UserError(f"{heads} query heads cannot share {k.shape[2]} key heads evenly.")
    if block < 1 or tokens % block:
        raise UserError(f"An attention block of {block} does not divide a row of {tokens} tokens.")


def stops(ends: Ends, tile: int) -> Int[Array, "rows tiles"]:
    """Key tile `j` is seen by the query tiles from `j` up to, but not including, `stops[j]`."""
    reach = ends.reshape(len(ends), -1, tile).max(-1)
    tiles = reach.shape[1]
    # The clip keeps a kernel inside its arrays even if `ends` describes no forest.
    return jnp.clip(-(-reach // tile), jnp.arange(tiles) + 1, tiles)


def needed(ends: Ends, tile: int) -> Bool[Array, "rows query_tiles key_tiles"]:
    """Whether a tile holds any visible score."""
    index = jnp.arange(ends.shape[1] // tile)
    return (index <= index[:, None]) & (index[:, None] < stops(ends, tile)[:, None])


def visible(i: Array, j: Array, ends: Int[Array, "_ _"], query_axis: int) -> Visible:
    """The mask between query tile `i` and key tile `j`, whose `ends` lie along the other axis."""
    tile = ends.size
    queries = i * tile + jax.lax.broadcasted_iota(jnp.int32, (tile, tile), query_axis)
    keys = j * tile + jax.lax.broadcasted_iota(jnp.int32, (tile, tile), 1 - query_axis)
    return (keys <= queries) & (queries < ends)


def dot(a: Float[Array, "_ _"], b: Vectors, b_axis: int = 0) -> Float[Array, "_ _"]:
    """Contracts `a`'s last axis with `b_axis` of `b`. Multiplies in `b`'s type, sums in float32."""
    return jax.lax.dot_general(
        a.astype(b.dtype),
        b,
        (((1,), (b_axis,)), ((), ())),
        precision="highest" if b.dtype == jnp.float32 else "default",
        preferred_element_type=jnp.float32,
    )


def _scores(a: Vectors, b: Vectors, mask: Visible, scale: float) -> Scores:
    return jnp.where(mask, dot(a, b, b_axis=1) * scale, HIDDEN_SCORE)


def empty_softmax(tile: int, width: int) -> Softmax:
    zero = jnp.zeros((tile, 1), jnp.float32)
    return jnp.zeros((tile, width), jnp.float32), zero + HIDDEN_SCORE, zero


def absorb(
    softmax: Softmax, q: Vectors, k: Vectors, v: Vectors, mask: Visible, scale: float
) -> Softmax:
    """Adds a tile of keys to a running softmax."""
    out, peak, total = softmax
    scores = _scores(q, k, mask, scale)
    new_peak = jnp.maximum(peak, scores.max(1, keepdims=True))
    weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
    return out * decay + dot(weights, v), new_peak, total * decay + weights.sum(1, keepdims=True)


def query_gradient(
    queries: QueryTile, k: Vectors, v: Vectors, mask: Visible, scale: float
) -> Vectors:
    """One tile's share of the gradient of `q`. The mask has the queries on its first axis."""
    q, d_out, log_total, centre = queries
    weights = jnp.exp(_scores(q, k, mask, scale) - log_total[:, None])
    return dot(weights * (dot(d_out, v, b_axis=1) - centre[:, None]) * scale, k)


def key_gradients(
    queries: QueryTile, k: Vectors, v: Vectors, mask: Visible, scale: float
) -> tuple[Vectors, Vectors]:
    """One tile's share of the gradients of `k` and `v`. The mask has the keys on its first axis."""
    q, d_out, log_total, centre = queries
    weights = jnp.exp(_scores(k, q, mask, scale) - log_total[None])
    d_scores = weights * (dot(v, d_out, b_axis=1) - centre[None]) * scale
    return dot(d_scores, q), dot(weights, d_out)


def differentiable(
    forward: Callable[..., tuple[Queries, PerQuery]],
    backward: Callable[..., tuple[Queries, Keys, Keys]],
) -> Callable[[Settings, Queries, Keys, Keys, Ends], Queries]:
    """Joins the kernels under a custom VJP.

    `forward(settings, q, k, v, ends)` returns the output and `log_total`, the log of each
    softmax's denominator. `backward(settings, q, k, v, ends, d_out, log_total, centre)` returns
    the three gradients; `centre` is the product of each output with its gradient.
    """

    def attend(settings: Settings, *inputs: Array) -> Queries:
        return forward(settings, *inputs)[0]

    def save(settings: Settings, *inputs: Array) -> tuple[Queries, Any]:
        out, log_total = forward(settings, *inputs)
        return out, (inputs, out, log_total)

    def pull_back(settings: Settings, saved: Any, d_out: Queries) -> tuple[Array | None, ...]:
        inputs, out, log_total = saved
        centre = (out.astype(jnp.float32) * d_out.astype(jnp.float32)).sum(-1).swapaxes(1, 2)
        return *backward(settings, *inputs, d_out, log_total, centre), None

    joined = jax.custom_vjp(attend, nondiff_argnums=(0,))
    joined.defvjp(save, pull_back)
    return joined
