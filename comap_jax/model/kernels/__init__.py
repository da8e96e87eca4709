"""Attention kernels for accelerators: which one a run takes, and its check at start-up."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from comap_jax.errors import UserError
from comap_jax.model import attention
from comap_jax.model.architecture import Architecture
from comap_jax.model.attention import TreeAttention
from comap_jax.model.kernels import gpu
from comap_jax.model.transformer import Transformer

TOLERANCE = {"float32": 1e-3, "bfloat16": 3e-2}
"""Of the error's norm over the result's. Rounding to bfloat16 alone gives about 3e-3."""


def for_trees(model: Transformer, platform: str, choice: str, block: int) -> TreeAttention:
    """`auto` falls back to plain JAX where the device has no kernel for these shapes."""
    if choice != "blockwise" and platform == "gpu" and gpu.takes(model):
        return gpu.tree_attention
    if choice != "blockwise" and platform == "tpu":
        tpu = importlib.import_module(f"{__name__}.tpu")  # Pallas takes a second to import.
        if choice == "pallas" or tpu.takes(model, block):
            return tpu.tree_attention
    if choice == "pallas" and platform == "cpu":
        raise UserError("train.attention=pallas needs a TPU or a GPU, not a cpu.")
    return attention.tree_attention


@functools.cache
def check_trees(
    kernel: TreeAttention, arch: Architecture, dtype: str, block: int, rows: int = 1
) -> float:
    """Holds a kernel's output and gradients against plain attention, on two trees with branches."""
    tokens = 4 * block
    ends = np.full((rows, tokens), tokens, np.int32)
    ends[0, : block + 3] = block + 3
    ends[0, 2 * block - 5 : 3 * block + 7] = 3 * block + 7
    inputs = random_heads(arch, dtype, ends.shape, ends.shape)

    def plain(q: Array, k: Array, v: Array, ends: Array, block: int) -> Array:
        return jax.nn.dot_product_attention(q, k, v, mask=attention.tree_mask(ends)[:, None])

    def with_gradients(attend: TreeAttention) -> Callable[..., Sequence[Array]]:
        def run(q: Array, k: Array, v: Array) -> Sequence[Array]:
            out, pull_back = jax.vjp(
                lambda q, k, v: attend(q, k, v, jnp.array(ends), block), q, k, v
            )
            return out, *pull_back(q[:, ::-1])

        return run

    return check("train.attention", with_gradients(kernel), with_gradients(plain), inputs)


def random_heads(
    arch: Architecture, dtype: str, queries: tuple[int, ...], keys: tuple[int, ...]
) -> list[Float[np.ndarray, "*n heads head_width"]]:
    """Queries, keys and values, for two of the model's key heads."""
    rng, sharing = np.random.default_rng(0), arch.heads // arch.kv_heads
    shapes = (*queries, 2 * sharing), (*keys, 2), (*keys, 2)
    return [rng.normal(size=(*s, arch.head_width)).astype(jnp.dtype(dtype)) for s in shapes]


def check(
    key: str, kernel: Callable[..., Any], plain: Callable[..., Any], inputs: Sequence[np.ndarray]
) -> float:
    """Returns the largest relative error from `plain` in float32. Too large a one stops the run."""
    remedy = f"Set {key}=blockwise, which is plain JAX."
    try:
        found = jax.device_get(jax.jit(kernel)(*inputs))
    except (RuntimeError, NotImplementedError) as error:
        raise UserError(f"The attention kernel fails on this device: {error} {remedy}") from error
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(jax.jit(plain)(*(x.astype(np.float32) for x in inputs)))
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
    worst = np.max([np.linalg.norm(x.astype(np.float32) - y) / np.linalg.norm(y) for x, y in pairs])
    if not worst <= TOLERANCE[inputs[0].dtype.name]:
        raise UserError(f"The attention kernel is off by {worst:.1%} on this device. {remedy}")
    return float(worst)
