"""Tree attention for TPUs, in Pallas's Mosaic backend.

The rows are joined into one long row. A kernel's grid runs over the key heads, and over a list
of the tiles that are not empty, so an empty tile costs neither a fetch nor a step. The list is
data: it is prefetched into scalar memory, and its length is a dynamic bound of the grid. Each
step serves all the query heads of its key head.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float, Int

from comap_jax.errors import UserError
from comap_jax.model.attention import Ends
from comap_jax.model.kernels import tiles
from comap_jax.model.kernels.tiles import PerQuery, QueryTile, Ref, Settings
from comap_jax.model.transformer import Keys, Queries, Transformer

LANES = 128
# One step's scores and queries have to fit, with their buffers, in 16 MiB of vector memory.
MAX_TILE = {"bfloat16": 512, "float32": 256}
MAX_QUERY_BYTES = 512 * 1024
MAX_STEPS = 120_000  # Two int32 each, for 1 MiB of scalar memory.

Joined = Float[Array, "heads all_tokens head_width"]


def _is_edge(owner_ref: Ref, side: int) -> Array:
    """Whether this is the first (`side` -1) or last (+1) step of the tile that is summed into."""
    step = pl.program_id(1)
    neighbour = jnp.clip(step + side, 0, pl.num_programs(1) - 1)
    return (neighbour == step) | (owner_ref[neighbour] != owner_ref[step])


def _tile(i_ref: Ref, j_ref: Ref) -> tuple[Array, Array]:
    return i_ref[pl.program_id(1)], j_ref[pl.program_id(1)]


def _query_tile(refs: list[Ref], head: int) -> QueryTile:
    q_ref, d_out_ref, log_total_ref, centre_ref = refs
    return q_ref[head], d_out_ref[head], log_total_ref[head, 0], centre_ref[head, 0]


def _forward_kernel(settings: Settings, i_ref: Ref, j_ref: Ref, *refs: Ref) -> None:
    q_ref, k_ref, v_ref, ends_ref, out_ref, log_total_ref, *softmax_refs = refs
    heads = range(q_ref.shape[0])

    def write(head: int, softmax: tiles.Softmax) -> None:
        for ref, x in zip(softmax_refs, softmax, strict=True):
            ref[head] = x

    def read(head: int) -> tiles.Softmax:
        return tuple(ref[head] for ref in softmax_refs)

    @pl.when(_is_edge(i_ref, -1))
    def start() -> None:
        for head in heads:
            write(head, tiles.empty_softmax(*q_ref.shape[1:]))

    k, v = k_ref[...], v_ref[...]
    mask = tiles.visible(*_tile(i_ref, j_ref), ends_ref[...], query_axis=0)
    for head in heads:
        write(head, tiles.absorb(read(head), q_ref[head], k, v, mask, settings.scale))

    @pl.when(_is_edge(i_ref, +1))
    def finish() -> None:
        for head in heads:
            out, peak, total = read(head)
            out_ref[head] = (out / total).astype(out_ref.dtype)
            log_total_ref[head] = (peak + jnp.log(total)).T


def _query_kernel(settings: Settings, i_ref: Ref, j_ref: Ref, *refs: Ref) -> None:
    *query_refs, k_ref, v_ref, ends_ref, d_q_ref, sum_ref = refs

    @pl.when(_is_edge(i_ref, -1))
    def start() -> None:
        sum_ref[...] = jnp.zeros(sum_ref.shape, jnp.float32)

    k, v = k_ref[...], v_ref[...]
    mask = tiles.visible(*_tile(i_ref, j_ref), ends_ref[...], query_axis=0)
    for head in range(d_q_ref.shape[0]):
        queries = _query_tile(query_refs, head)
        sum_ref[head] += tiles.query_gradient(queries, k, v, mask, settings.scale)

    @pl.when(_is_edge(i_ref, +1))
    def finish() -> None:
        d_q_ref[...] = sum_ref[...].astype(d_q_ref.dtype)


def _key_kernel(settings: Settings, i_ref: Ref, j_ref: Ref, *refs: Ref) -> None:
    *query_refs, k_ref, v_ref, ends_ref, d_k_ref, d_v_ref, sums_ref = refs

    @pl.when(_is_edge(j_ref, -1))
    def start() -> None:
        sums_ref[...] = jnp.zeros(sums_ref.shape, jnp.float32)

    k, v = k_ref[...], v_ref[...]
    mask = tiles.visible(*_tile(i_ref, j_ref), ends_ref[...].T, query_axis=1)
    for head in range(query_refs[0].shape[0]):
        d_k, d_v = tiles.key_gradients(_query_tile(query_refs, head), k, v, mask, settings.scale)
        sums_ref[0] += d_k
        sums_ref[1] += d_v

    @pl.when(_is_edge(j_ref, +1))
    def finish() -> None:
        d_k_ref[...] = sums_ref[0].astype(d_k_ref.dtype)
        d_v_ref[...] = sums_ref[1].astype(d_v_ref.dtype)


def _most_steps(ends: Ends, tile: int) -> int:
    """How many tiles causal rows need, which no forest exceeds."""
    count = ends.shape[1] // tile
    return len(ends) * count * (count + 1) // 2


def _steps(
    ends: Ends, tile: int, by_key: bool
) -> tuple[Int[Array, " steps"], Int[Array, " steps"], Int[Array, ""]]:
    """Lists the query and key tile of each step, sorted by one of them, and counts the steps."""
    needed = tiles.needed(ends, tile)
    if by_key:
        row, j, i = jnp.nonzero(needed.mT, size=_most_steps(ends, tile))
    else:
        row, i, j = jnp.nonzero(needed, size=_most_steps(ends, tile))
    first = row * needed.shape[1]
    return (first + i).astype(jnp.int32), (first + j).astype(jnp.int32), needed.sum(dtype=jnp.int32)


def _launch(
    kernel: Callable[..., None],
    settings: Settings,
    queries: list[Array],
    k: Joined,
    v: Joined,
    ends: Ends,
    outputs: list[Any],
    scratch: Sequence[tuple[int, ...]],
    by_key: bool = False,
) -> list[Array]:
    """Runs a kernel on `queries` (vectors, or one number each), keys, values and ends.

    The outputs belong to the queries, or with `by_key` to the keys. `scratch` gives the shapes
    of the float32 sums that last from step to step.
    """
    tile, (kv_heads, _, width) = settings.tile, k.shape

    def per_query(x: Array) -> pl.BlockSpec:
        group = x.shape[0] // kv_heads
        if x.shape[1] == 1:
            return pl.BlockSpec((group, 1, tile), lambda h, step, i, j: (h, 0, i[step]))
        return pl.BlockSpec((group, tile, width), lambda h, step, i, j: (h, i[step], 0))

    per_key = pl.BlockSpec((None, tile, width), lambda h, step, i, j: (h, j[step], 0))
    per_end = pl.BlockSpec((1, tile), lambda h, step, i, j: (0, j[step]))
    i, j, count = _steps(ends, tile, by_key)
    joined_ends = (ends + ends.shape[1] * jnp.arange(len(ends), dtype=jnp.int32)[:, None]).ravel()
    return pl.pallas_call(
        functools.partial(kernel, settings),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=2,
            grid=(kv_heads, count),
            in_specs=[*map(per_query, queries), per_key, per_key, per_end],
            out_specs=[per_key if by_key else per_query(like) for like in outputs],
            scratch_shapes=[pltpu.VMEM(shape, jnp.float32) for shape in scratch],
        ),
        out_shape=[jax.ShapeDtypeStruct(like.shape, like.dtype) for like in outputs],
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        interpret=settings.interpret,
        name=f"tree_attention{kernel.__name__}",
    )(i, j, *queries, k, v, joined_ends[None])


def _join(x: Queries) -> Joined:
    return x.reshape(-1, *x.shape[2:]).swapaxes(0, 1)


def _split(x: Joined, like: Queries) -> Queries:
    return x.swapaxes(0, 1).reshape(like.shape)


def _forward(
    settings: Settings, q: Queries, k: Keys, v: Keys, ends: Ends
) -> tuple[Queries, PerQuery]:
    rows, tokens, heads, width = q.shape
    outputs = [_join(q), jax.ShapeDtypeStruct((heads, 1, rows * tokens), jnp.float32)]
    scratch = [(heads // k.shape[2], settings.tile, last) for last in (width, 1, 1)]
    out, log_total = _launch(
        _forward_kernel, settings, [_join(q)], _join(k), _join(v), ends, outputs, scratch
    )
    return _split(out, q), log_total.reshape(heads, rows, tokens).swapaxes(0, 1)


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
    heads, width = q.shape[2:]
    numbers = (x.swapaxes(0, 1).reshape(heads, 1, -1) for x in (log_total, centre))
    queries, keys, values = [_join(q), _join(d_out), *numbers], _join(k), _join(v)
    inputs = settings, queries, keys, values, ends
    tile = settings.tile, width
    (d_q,) = _launch(_query_kernel, *inputs, queries[:1], [(heads // k.shape[2], *tile)])
    d_k, d_v = _launch(_key_kernel, *inputs, [keys, values], [(2, *tile)], by_key=True)
    return _split(d_q, q), _split(d_k, k), _split(d_v, v)


_attend = tiles.differentiable(_forward, _backward)


def takes(model: Transformer, block: int) -> bool:
    """Heads of other widths than these have not been compiled for a TPU."""
    arch = model.arch
    largest = _largest_tile(arch.heads // arch.kv_heads, arch.head_width, model.dtype)
    return arch.head_width in (64, 128) and block % LANES == 0 and largest >= LANES


def _largest_tile(group: int, width: int, dtype: str) -> int:
    """Keys and values take room too, so a lone query head counts as two."""
    token_bytes = max(group, 2) * pl.cdiv(width, LANES) * LANES * jnp.dtype(dtype).itemsize
    return min(MAX_QUERY_BYTES // token_bytes, MAX_TILE[dtype])


def _choose_tile(q: Queries, k: Keys, block: int) -> int:
    """The largest tile that divides the block, fills whole lanes and fits in vector memory."""
    if block % LANES:
        raise UserError(
            f"The TPU attention kernel needs a block that is a multiple of {LANES}, not {block}."
        )
    group, width = q.shape[2] // k.shape[2], q.shape[3]
    largest = _largest_tile(group, width, q.dtype.name)
    if largest < LANES:
        raise UserError(
            f"The TPU attention kernel cannot fit {group} query heads of width {width} for each "
            f"key head in vector memory, in {q.dtype.name}."
        )
    return max(t for t in range(LANES, largest + 1, LANES) if block % t == 0)


@functools.partial(jax.jit, static_argnames=("block", "interpret"))
def tree_attention(
    q: Queries, k: Keys, v: Keys, ends: Ends, block: int, interpret: bool = False
) -> Queries:
    """Attends over trees, and fetches no empty block. `interpret` runs it on any device."""
    tiles.check(q, k, v, ends, block)
    tile = _choose_tile(q, k, block)
    if (steps := _most_steps(ends, tile)) > MAX_STEPS:
        raise UserError(
            f"The TPU attention kernel lists at most {MAX_STEPS} tiles, but {len(ends)} rows of "
            f"{ends.shape[1]} tokens can need {steps}. Use fewer rows on each device, shorter "
            "rows or a larger block."
        )
    return _attend(Settings(tile, q.shape[-1] ** -0.5, interpret), q, k, v, ends.astype(jnp.int32))
