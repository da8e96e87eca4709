"""Tree attention for GPUs, in Pallas's Triton backend.

Each program owns one tile of one head's queries or keys, and loops over just the tiles that it
meets on the other side. No two programs write to the same place, so there are no atomic sums.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pltriton
from jaxtyping import Array, Int

from comap_jax.errors import UserError
from comap_jax.model.attention import Ends
from comap_jax.model.kernels import tiles
from comap_jax.model.kernels.tiles import PerQuery, Ref, Settings, Softmax, Vectors
from comap_jax.model.transformer import Keys, Queries

MIN_SIDE = 16  # Of a matrix product in Triton, where every side is also a power of two.
MAX_TILE = 64
MAX_WIDTH = 256
TILE_BYTES = 16 * 1024  # Of one tile's vectors. Shared memory holds about six at a time.


def _span(index: Array, tile: int) -> pl.Slice | slice:
    return pl.ds(pl.multiple_of(index * tile, tile), tile)


def _forward_kernel(settings: Settings, *refs: Ref) -> None:
    q_ref, k_ref, v_ref, ends_ref, order_ref, count_ref, out_ref, log_total_ref = refs
    i, q = pl.program_id(0), q_ref[...]

    def visit(step: Array, softmax: Softmax) -> Softmax:
        j = order_ref[step]
        keys = _span(j, settings.tile)
        mask = tiles.visible(i, j, ends_ref[keys][None], query_axis=0)
        return tiles.absorb(softmax, q, k_ref[keys], v_ref[keys], mask, settings.scale)

    out, peak, total = jax.lax.fori_loop(0, count_ref[i], visit, tiles.empty_softmax(*q.shape))
    out_ref[...] = (out / total).astype(out_ref.dtype)
    log_total_ref[...] = (peak + jnp.log(total)).sum(1)  # Of a single column.


def _query_kernel(settings: Settings, *refs: Ref) -> None:
    *query_refs, k_ref, v_ref, ends_ref, order_ref, count_ref, d_q_ref = refs
    i = pl.program_id(0)
    queries = tuple(ref[...] for ref in query_refs)

    def visit(step: Array, d_q: Vectors) -> Vectors:
        j = order_ref[step]
        keys = _span(j, settings.tile)
        mask = tiles.visible(i, j, ends_ref[keys][None], query_axis=0)
        return d_q + tiles.query_gradient(queries, k_ref[keys], v_ref[keys], mask, settings.scale)

    d_q = jax.lax.fori_loop(0, count_ref[i], visit, jnp.zeros(d_q_ref.shape, jnp.float32))
    d_q_ref[...] = d_q.astype(d_q_ref.dtype)


def _key_kernel(settings: Settings, *refs: Ref) -> None:
    q_ref, d_out_ref, log_total_ref, centre_ref, k_ref, v_ref, ends_ref, stops_ref = refs[:-2]
    j, group = pl.program_id(0), q_ref.shape[1]
    k, v, ends = k_ref[...], v_ref[...], ends_ref[_span(j, settings.tile)][:, None]

    def visit(step: Array, sums: tuple[Vectors, Vectors]) -> tuple[Vectors, Vectors]:
        i, head = jax.lax.div(step, jnp.int32(group)), jax.lax.rem(step, jnp.int32(group))
        at = _span(i, settings.tile)
        queries = (
            q_ref[at, head],
            d_out_ref[at, head],
            log_total_ref[head, at],
            centre_ref[head, at],
        )
        mask = tiles.visible(i, j, ends, query_axis=1)
        d_k, d_v = tiles.key_gradients(queries, k, v, mask, settings.scale)
        return sums[0] + d_k, sums[1] + d_v

    zero = jnp.zeros(k.shape, jnp.float32)
    sums = jax.lax.fori_loop(j * group, stops_ref[j] * group, visit, (zero, zero))
    for ref, total in zip(refs[-2:], sums, strict=True):
        ref[...] = total.astype(ref.dtype)


class _Windows:
    """What the program at (tile, head, row) sees of each kind of array."""

    def __init__(self, q: Queries, k: Keys, tile: int) -> None:
        _, tokens, heads, width = q.shape
        group, count = heads // k.shape[2], tokens // tile
        self.own_vectors = pl.BlockSpec((None, tile, None, width), lambda t, h, r: (r, t, h, 0))
        self.own_numbers = pl.BlockSpec((None, None, tile), lambda t, h, r: (r, h, t))
        self.keys = pl.BlockSpec(
            (None, tokens, None, width), lambda t, h, r: (r, 0, jax.lax.div(h, jnp.int32(group)), 0)
        )
        self.group_vectors = pl.BlockSpec(
            (None, tokens, group, width), lambda t, h, r: (r, 0, h, 0)
        )
        self.group_numbers = pl.BlockSpec((None, group, tokens), lambda t, h, r: (r, h, 0))
        self.ends = pl.BlockSpec((None, tokens), lambda t, h, r: (r, 0))
        self.order = pl.BlockSpec((None, None, count), lambda t, h, r: (r, t, 0))
        self.per_tile = pl.BlockSpec((None, count), lambda t, h, r: (r, 0))


def _launch(
    kernel: Callable[..., None],
    settings: Settings,
    inputs: list[tuple[Array, pl.BlockSpec]],
    outputs: list[tuple[Any, pl.BlockSpec]],
) -> list[Array]:
    """Runs one program for each tile, head and row of the first output."""
    rows, tokens, heads, _ = outputs[0][0].shape
    return pl.pallas_call(
        functools.partial(kernel, settings),
        grid=(tokens // settings.tile, heads, rows),
        in_specs=[window for _, window in inputs],
        out_specs=[window for _, window in outputs],
        out_shape=[jax.ShapeDtypeStruct(like.shape, like.dtype) for like, _ in outputs],
        compiler_params=pltriton.CompilerParams(num_warps=4, num_stages=2),
        interpret=settings.interpret,
        name=f"tree_attention{kernel.__name__}",
    )(*(x for x, _ in inputs))


def _visits(
    ends: Ends, tile: int
) -> tuple[Int[Array, "rows tiles tiles"], Int[Array, "rows tiles"]]:
    """For each query tile, the key tiles with the needed ones first, and how many those are."""
    needed = tiles.needed(ends, tile)
    return jnp.argsort(~needed, stable=True).astype(jnp.int32), needed.sum(-1, dtype=jnp.int32)


def _forward(
    settings: Settings, q: Queries, k: Keys, v: Keys, ends: Ends
) -> tuple[Queries, PerQuery]:
    rows, tokens, heads, _ = q.shape
    w = _Windows(q, k, settings.tile)
    order, count = _visits(ends, settings.tile)
    keys = [(k, w.keys), (v, w.keys), (ends, w.ends), (order, w.order), (count, w.per_tile)]
    numbers = jax.ShapeDtypeStruct((rows, heads, tokens), jnp.float32)
    outputs = [(q, w.own_vectors), (numbers, w.own_numbers)]
    out, log_total = _launch(_forward_kernel, settings, [(q, w.own_vectors), *keys], outputs)
    return out, log_total


def _backward(
    settings: Settings,
    q: Queries,
    k: Keys,
    v: Keys,
    ends: Ends,
    d_out: Queries,
    log_total: PerQuery,
    centre: PerQuery,
) -> tuple[Queries, Keys, Keys]:
    def queries(vectors: pl.BlockSpec, numbers: pl.BlockSpec) -> list[tuple[Array, pl.BlockSpec]]:
        return [(q, vectors), (d_out, vectors), (log_total, numbers), (centre, numbers)]

    w = _Windows(q, k, settings.tile)
    order, count = _visits(ends, settings.tile)
    keys = [(k, w.keys), (v, w.keys), (ends, w.ends), (order, w.order), (count, w.per_tile)]
    inputs = queries(w.own_vectors, w.own_numbers) + keys
    (d_q,) = _launch(_query_kernel, settings, inputs, [(q, w.own_vectors)])

    own = [(k, w.own_vectors), (v, w.own_vectors)]
    reach = [(ends, w.ends), (tiles.stops(ends, settings.tile), w.per_tile)]
    inputs = queries(w.group_vectors, w.group_numbers) + own + reach
    d_k, d_v = _launch(_key_kernel, settings, inputs, own)
    return d_q, d_k, d_v


_attend = tiles.differentiable(_forward, _backward)


@functools.partial(jax.jit, static_argnames=("block", "interpret"))
def tree_attention(
    q: Queries, k: Keys, v: Keys, ends: Ends, block: int, interpret: bool = False
) -> Queries:
    """Attends over trees, and reads no empty block. `interpret` runs it on any device."""
    tiles.check(q, k, v, ends, block)
    width = q.shape[-1]
    if block % MIN_SIDE:
        raise UserError(
            f"The GPU attention kernel needs a block that is a multiple of {MIN_SIDE}, not {block}."
        )
    if width > MAX_WIDTH:
        raise UserError(
            f"The GPU attention kernel takes heads up to {MAX_WIDTH} wide, not {width}: "
            "wider ones do not fit in shared memory."
        )
    padded = max(MIN_SIDE, pl.next_power_of_2(width))
    tile = math.gcd(block, MAX_TILE, TILE_BYTES // (padded * q.dtype.itemsize))
    q, k, v = (jnp.pad(x, [(0, 0)] * 3 + [(0, padded - width)]) for x in (q, k, v))
    settings = Settings(tile, width**-0.5, interpret)
    return _attend(settings, q, k, v, ends.astype(jnp.int32))[..., :width]
