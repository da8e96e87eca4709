"""The two compiled steps of generation. Weights are arguments, so new ones compile nothing."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from comap_jax.inference.cache import Cache, over_slots
from comap_jax.inference.sampling import sample
from comap_jax.model.transformer import Transformer, Variables, head_logit, logits

BURST = 32
"""The most tokens that one call of `decode` generates for a row."""
_compiled = functools.partial(jax.jit, static_argnames="model", donate_argnames="cache")


@_compiled
def prefill(
    model: Transformer,
    variables: Variables,
    cache: Cache,
    tokens: Int[Array, "rows chunk"],
    slots: Int[Array, " rows"],
    starts: Int[Array, " rows"],
) -> Cache:
    """Writes chunks of prompts into their slots. Negative tokens are padding."""
    positions = starts[:, None] + jnp.arange(tokens.shape[1])
    attend = over_slots(slots, positions, tokens >= 0)
    return model.run(variables, tokens, positions, attend, cache)[1]


class Cursors(NamedTuple):
    """Where each row of a batch stands. A row with no budget is padding."""

    slot: Int[ArrayLike, " rows"]
    token: Int[ArrayLike, " rows"]
    """The last token of the text. It is not in the cache yet."""
    position: Int[ArrayLike, " rows"]
    budget: Int[ArrayLike, " rows"]
    seed: UInt32[ArrayLike, " rows"]
    temperature: Float[ArrayLike, " rows"]
    top_p: Float[ArrayLike, " rows"]
    min_head: Float[ArrayLike, " rows"]
    forced: Int[ArrayLike, "rows BURST"]
    """Tokens to give in place of samples; negative where there are none."""


class Burst(NamedTuple):
    tokens: Int[Array, "rows BURST"]
    log_probs: Float[Array, "rows BURST"]
    length: Int[Array, " rows"]
    running: Bool[Array, " rows"]
    head: Float[Array, " rows"]
    """At the token that the row started from."""


@_compiled
def decode(
    model: Transformer,
    variables: Variables,
    cache: Cache,
    cursors: Cursors,
    stop_ids: Int[Array, " stops"],
    quorum: Int[Array, ""],
) -> tuple[Cache, Burst]:
    """Generates, and stops each row, on the device. Returns once at most `quorum` rows run on."""
    c = jax.tree.map(jnp.asarray, cursors)

    def uniform(seed: Array, position: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(jax.random.key(seed), position))

    uniforms = jax.vmap(jax.vmap(uniform, (None, 0)))(
        c.seed, c.position[:, None] + jnp.arange(BURST)
    )

    def step(state: tuple[Array, Array, Cache, Burst]) -> tuple[Array, Array, Cache, Burst]:
        i, token, cache, out = state
        positions = (c.position + i)[:, None]
        attend = over_slots(c.slot, positions, out.running[:, None])
        hidden, cache = model.run(variables, token[:, None], positions, attend, cache)
        head = out.head
        if "head" in variables:
            head = jnp.where(i == 0, jax.nn.sigmoid(head_logit(variables, hidden[:, 0])), head)
        running = out.running & (head > c.min_head)

        scores = logits(variables, hidden[:, 0])
        token = sample(scores, uniforms[:, i], c.temperature, c.top_p)
        token = jnp.where(c.forced[:, i] >= 0, c.forced[:, i], token)
        log_prob = jnp.take_along_axis(scores, token[:, None], -1)[:, 0] - jax.nn.logsumexp(
            scores, -1
        )
        out = Burst(
            tokens=out.tokens.at[:, i].set(token),
            log_probs=out.log_probs.at[:, i].set(log_prob),
            length=out.length + running,
            running=running & (i + 1 < c.budget) & ~(token[:, None] == stop_ids).any(-1),
            head=head,
        )
        return i + 1, token, cache, out

    def goes_on(state: tuple[Array, Array, Cache, Burst]) -> Array:
        i, _, _, out = state
        return (i == 0) | ((i < BURST) & (out.running.sum() > quorum))

    shape = c.forced.shape
    start = Burst(
        jnp.zeros(shape, jnp.int32),
        jnp.zeros(shape),
        0 * c.budget,
        c.budget > 0,
        jnp.zeros(shape[0]),
    )
    return jax.lax.while_loop(goes_on, step, (jnp.int32(0), c.token, cache, start))[2:]
