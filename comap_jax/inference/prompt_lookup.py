"""Guesses the next tokens from the text so far. States and refined actions mostly copy it."""

import jax.numpy as jnp
from jaxtyping import Array, Int

_CONTEXT = 16  # Tokens compared. Longer matches count as equally good.


def guess(
    text: Int[Array, "rows length"], last: Int[Array, " rows"], count: int
) -> Int[Array, "rows count"]:
    """Returns what followed the latest of the places that best match the text up to `last`."""
    length = text.shape[1]
    places = jnp.arange(length)
    padded = jnp.pad(text, ((0, 0), (_CONTEXT, 0)), constant_values=-1)
    ending = jnp.take_along_axis(padded, last[:, None] + _CONTEXT - jnp.arange(_CONTEXT), 1)

    matched = jnp.zeros_like(text)
    for back in reversed(range(_CONTEXT)):
        same = padded[:, _CONTEXT - back :][:, :length] == ending[:, back, None]
        matched = jnp.where(same, matched + 1, 0)
    best = jnp.argmax(jnp.where(places < last[:, None], matched * length + places, 0), axis=1)

    # A match close to the end is a loop, which the guess goes on repeating.
    period = jnp.maximum(last - best, 1)[:, None]
    return jnp.take_along_axis(text, best[:, None] + 1 + jnp.arange(count) % period, 1, mode="clip")
