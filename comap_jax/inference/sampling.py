"""Picks the next token."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Probabilities = Float[Array, "rows vocab"]


@jax.jit
def nucleus(probs: Probabilities, top_p: Float[Array, " rows"]) -> Probabilities:
    """Zeroes all but the likeliest tokens that together reach `top_p`.

    The cut-off is found one bit at a time, which is exact, since positive floats are ordered as
    their bits are, and much cheaper than sorting a vocabulary.
    """
    bits = jax.lax.bitcast_convert_type(probs, jnp.int32)

    def try_bit(i: Array, cut: Int[Array, " rows"]) -> Int[Array, " rows"]:
        higher = cut | (1 << (29 - i))
        mass = jnp.where(bits >= higher[:, None], probs, 0).sum(-1)
        return jnp.where((mass >= top_p) & (top_p < 1), higher, cut)

    cut = jax.lax.fori_loop(0, 30, try_bit, jnp.zeros(len(probs), jnp.int32))
    return jnp.where(bits >= cut[:, None], probs, 0)


@jax.jit
def sample(
    logits: Float[Array, "rows vocab"],
    uniform: Float[Array, " rows"],
    temperature: Float[Array, " rows"],
    top_p: Float[Array, " rows"],
) -> Int[Array, " rows"]:
    """Turns one number in [0, 1) for each row into a token. Temperature 0 is greedy."""
    greedy, hot = _first(logits == logits.max(-1, keepdims=True)), temperature > 0

    def draw() -> Int[Array, " rows"]:
        probs = jax.nn.softmax(logits / jnp.where(hot, temperature, 1)[:, None])
        probs = jax.lax.cond((hot & (top_p < 1)).any(), nucleus, lambda p, _: p, probs, top_p)
        mass = jnp.cumsum(probs, axis=-1)
        reached = (mass >= (1 - uniform[:, None]) * mass[:, -1:]) & (probs > 0)
        return jnp.where(hot & reached.any(-1), _first(reached), greedy)

    return jax.lax.cond(hot.any(), draw, lambda: greedy)


def _first(marked: Bool[Array, "rows vocab"]) -> Int[Array, " rows"]:
    """`argmax`, which a CPU would not vectorise."""
    last = marked.shape[1] - 1
    return jnp.where(marked, jnp.arange(last + 1), last).min(-1)
