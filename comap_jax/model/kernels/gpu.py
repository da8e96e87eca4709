"""Attention on NVIDIA GPUs, by the cuDNN kernels that JAX ships."""

import functools
import re

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from comap_jax.model.attention import Ends, group, tree_mask, ungroup
from comap_jax.model.transformer import Keys, Queries, Transformer

_MAX_WIDTH = 128  # Only Hopper and later take wider heads.
_QUERY_TILE = 64
_fused = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")


def takes(model: Transformer) -> bool:
    """cuDNN needs 16-bit numbers, and Ampere or later. So are all the cards of a plan."""
    capability = getattr(jax.local_devices()[0], "compute_capability", "8.0")
    is_recent, width = re.match(r"[89]\.|\d\d\.", capability), model.arch.head_width
    return bool(is_recent) and model.dtype == "bfloat16" and width % 8 == 0 and width <= _MAX_WIDTH


def tree_attention(q: Queries, k: Keys, v: Keys, ends: Ends, block: int) -> Queries:
    """Skips what lies above the diagonal, and masks the rest. cuDNN chooses its own blocks."""
    return _fused(q, k, v, mask=tree_mask(ends)[:, None], is_causal=True)


def prefix_attention(q: Queries, k: Keys, v: Keys, depths: Int[Array, "rows tokens"]) -> Queries:
    """Each query sees its row's keys up to its depth. Those of depth -1 come last, and give junk.

    A row's keys are read only as far as its deepest query. In decoding, the query heads of a key
    head share one tile, and so one reading of its keys.
    """
    sharing = q.shape[2] // k.shape[2]
    if folded := q.shape[1] * sharing <= _QUERY_TILE:
        depths = jnp.repeat(depths, sharing, axis=1)
    seen = jnp.maximum(depths, 0)
    out = _fused(
        group(q, k.shape[2]).swapaxes(1, 2) if folded else q,
        k,
        v,
        mask=(jnp.arange(k.shape[1]) <= seen[..., None])[:, None],
        query_seq_lengths=(depths >= 0).sum(1),
        key_value_seq_lengths=seen.max(1) + 1,  # Only cuDNN 9.25 and later take a row of no keys.
    )
    return ungroup(out.swapaxes(1, 2), like=q) if folded else out
