"""Maps a function over chunks of targets, so that only one chunk's logits exist at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

Each = Callable[[Any, Any], Float[Array, "rows chunk"]]
"""Maps what all chunks share, and one chunk, to a value for each of its targets."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def map_wanted(
    each: Each, shared: Any, chunks: Any, wanted: Bool[Array, " chunks"]
) -> Float[Array, "chunks rows chunk"]:
    """The values of chunks that are not wanted are 0, and cost nothing.

    The gradient computes each chunk again. JAX's own would do so under `jax.checkpoint`, but for
    each unwanted chunk it would fill an array the size of `shared` with zeros.
    """

    def one(xs: tuple[Any, Array]) -> Array:
        chunk, is_wanted = xs
        nothing = jnp.zeros(jax.tree.leaves(chunk)[0].shape[:2])
        return jax.lax.cond(is_wanted, lambda: each(shared, chunk), lambda: nothing)

    return jax.lax.map(one, (chunks, wanted))


def _forward(each: Each, *inputs: Any) -> tuple[Array, tuple[Any, ...]]:
    return map_wanted(each, *inputs), inputs


def _backward(each: Each, inputs: tuple[Any, ...], d_values: Array) -> tuple[Any, Any, None]:
    shared, chunks, wanted = inputs

    def one(d_shared: Any, xs: tuple[Any, Array, Array]) -> tuple[Any, Any]:
        chunk, is_wanted, d_value = xs

        def add(total: Any) -> tuple[Any, Any]:
            more, d_chunk = jax.vjp(each, shared, chunk)[1](d_value)
            return jax.tree.map(jnp.add, total, more), d_chunk

        return jax.lax.cond(is_wanted, add, lambda total: (total, _zeros(chunk)), d_shared)

    return *jax.lax.scan(one, _zeros(shared), (chunks, wanted, d_values)), None


def _zeros(tree: Any) -> Any:
    """A gradient of zero. That of an integer array has a type of its own."""
    return jax.tree.map(
        lambda x: np.zeros(x.shape, jax.float0) if x.dtype.kind == "i" else jnp.zeros_like(x), tree
    )


map_wanted.defvjp(_forward, _backward)
