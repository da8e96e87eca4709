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

    def one(i: Array, values: Array) -> Array:
        return values.at[i].set(each(shared, _at(chunks, i)))

    return _over(wanted, one, jnp.zeros(jax.tree.leaves(chunks)[0].shape[:3]))


def _forward(each: Each, *inputs: Any) -> tuple[Array, tuple[Any, ...]]:
    return map_wanted(each, *inputs), inputs


def _backward(each: Each, inputs: tuple[Any, ...], d_values: Array) -> tuple[Any, Any, None]:
    shared, chunks, wanted = inputs

    def one(i: Array, sums: tuple[Any, Any]) -> tuple[Any, Any]:
        more, d_chunk = jax.vjp(each, shared, _at(chunks, i))[1](d_values[i])
        d_chunks = jax.tree.map(
            lambda d, x: d if d.dtype == jax.float0 else d.at[i].set(x), sums[1], d_chunk
        )
        return jax.tree.map(jnp.add, sums[0], more), d_chunks

    d_shared, d_chunks = _over(wanted, one, _zeros((shared, chunks)))
    return d_shared, d_chunks, None


def _over(wanted: Bool[Array, " chunks"], turn: Callable[[Array, Any], Any], start: Any) -> Any:
    """Takes a turn for each wanted chunk alone: on a GPU, the host waits for every choice."""
    order = jnp.flatnonzero(wanted, size=len(wanted))
    return jax.lax.fori_loop(0, wanted.sum(), lambda n, carry: turn(order[n], carry), start)


def _at(chunks: Any, i: Array) -> Any:
    return jax.tree.map(lambda x: x[i], chunks)


def _zeros(tree: Any) -> Any:
    """A gradient of zero. That of an integer array has a type of its own."""
    return jax.tree.map(
        lambda x: np.zeros(x.shape, jax.float0) if x.dtype.kind == "i" else jnp.zeros_like(x), tree
    )


map_wanted.defvjp(_forward, _backward)
