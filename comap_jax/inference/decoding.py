"""The two compiled steps of generation. Weights are arguments, so new ones compile nothing."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.stages import Wrapped
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from comap_jax.inference.cache import Cache, Placement, over_slots
from comap_jax.inference.prompt_lookup import guess
from comap_jax.inference.sampling import sample
from comap_jax.model import sharding
from comap_jax.model.matmul import COMPILER_OPTIONS
from comap_jax.model.transformer import Transformer, head_logit, logits
from comap_jax.types import Params

BURST = 32
"""The most tokens that one call of `decode` generates for a row."""


@functools.cache
def steps(platform: str) -> tuple[Wrapped, Wrapped]:
    """Returns `prefill` and `decode`, compiled.

    For a GPU, XLA would join the matrices that share an input, by copying them in every pass.
    """
    options = {"xla_gpu_dot_merger_threshold_mb": 0} if platform == "gpu" else COMPILER_OPTIONS
    jit = functools.partial(jax.jit, donate_argnames="cache", compiler_options=options)
    static = "model", "guesses", "top"
    return jit(prefill, static_argnames=("model", "size")), jit(decode, static_argnames=static)


def prefill(
    model: Transformer,
    variables: Params,
    cache: Cache,
    tokens: Int[Array, "rows chunk"],
    slots: Int[Array, " rows"],
    starts: Int[Array, " rows"],
    size: int,
) -> Cache:
    """Writes chunks of prompts into their slots. Negative tokens are padding.

    The model reads one row of `size` tokens, which must have room for all the others.
    """
    positions = jnp.where(tokens >= 0, starts[:, None] + jnp.arange(tokens.shape[1]), -1)
    at = Placement(slots, positions).pack(size)
    row = at.from_rows(tokens)[None], at.from_rows(positions)[None]
    return model.run(variables, *row, over_slots(at), cache)[1]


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
    text: Int[ArrayLike, "rows length"] | None = None
    """All tokens so far, to take guesses from."""
    sharpness: Float[ArrayLike, " rows"] | None = None
    """Multiplies the logits whose log-probabilities are reported."""
    probe: Int[ArrayLike, "rows probes"] | None = None


class Burst(NamedTuple):
    """What one call of `decode` generates: up to `BURST` tokens a row, with their scores."""

    tokens: Int[Array, "rows BURST"]
    log_probs: Float[Array, "rows BURST"]
    length: Int[Array, " rows"]
    running: Bool[Array, " rows"]
    head: Float[Array, " rows"]
    """At the token that the row started from."""
    probed: Float[Array, "rows probes"]
    """The logits of `Cursors.probe`, at that token too."""
    top_tokens: Int[Array, "rows BURST top"]
    top_log_probs: Float[Array, "rows BURST top"]


class _Progress(NamedTuple):
    """The last token of each row is not in the cache yet."""

    token: Int[Array, " rows"]
    text: Int[Array, "rows length"] | None
    out: Burst


def decode(
    model: Transformer,
    variables: Params,
    cache: Cache,
    cursors: Cursors,
    stop_ids: Int[Array, " stops"],
    quorum: Int[Array, ""],
    guesses: int = 0,
    top: int = 0,
) -> tuple[Cache, Burst]:
    """Generates, and stops each row, on the device. Returns once at most `quorum` rows run on.

    Each pass of the model reads a row's last token and `guesses` more. A guess is kept if it is
    the very token that was sampled before it was read, so guessing changes no reply. The
    `top` likeliest tokens at each place are reported too.
    """
    c = jax.tree.map(jnp.asarray, cursors)
    rows, lanes = jnp.arange(len(c.slot)), jnp.arange(1 + guesses)

    def uniform(seed: Array, position: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(jax.random.key(seed), position))

    uniforms = jax.vmap(jax.vmap(uniform, (None, 0)))(
        c.seed, c.position[:, None] + jnp.arange(BURST)
    )

    def to_read(now: _Progress) -> Int[Array, "rows lanes"]:
        if now.text is None:
            return now.token[:, None]
        guessed = guess(now.text, c.position + now.out.length, guesses)
        forced = c.forced[rows[:, None], now.out.length[:, None] + lanes[:-1]]
        return jnp.column_stack([now.token, jnp.where(forced >= 0, forced, guessed)])

    def extend(now: _Progress, scores: Float[Array, "rows vocab"], live: Array) -> _Progress:
        """Adds one token to each `live` row."""
        out, i = now.out, now.out.length
        token = sample(scores, uniforms[rows, i], c.temperature, c.top_p)
        token = jnp.where(c.forced[rows, i] >= 0, c.forced[rows, i], token)
        scores = scores if c.sharpness is None else scores * c.sharpness[:, None]
        log_prob = scores[rows, token] - jax.nn.logsumexp(scores, -1)
        ends = (i + 1 >= c.budget) | (token[:, None] == stop_ids).any(-1)

        def put(array: Array, at: Array, values: Array) -> Array:
            return array.at[rows, jnp.where(live, at, array.shape[1])].set(values, mode="drop")

        out = out._replace(
            tokens=put(out.tokens, i, token),
            log_probs=put(out.log_probs, i, log_prob),
            length=i + live,
            running=out.running & ~(live & ends),
        )
        if top:
            best, which = jax.lax.top_k(jax.nn.log_softmax(scores), top)
            out = out._replace(
                top_tokens=put(out.top_tokens, i, which),
                top_log_probs=put(out.top_log_probs, i, best),
            )
        text = None if now.text is None else put(now.text, c.position + i + 1, token)
        return _Progress(jnp.where(live, token, now.token), text, out)

    def has_room(out: Burst) -> Bool[Array, " rows"]:
        return out.running & (out.length < BURST)

    def one_pass(state: tuple[Array, Cache, _Progress]) -> tuple[Array, Cache, _Progress]:
        passes, cache, now = state
        out, tokens = now.out, to_read(now)
        offsets = out.length[:, None] + lanes
        real = has_room(out)[:, None] & (offsets < c.budget[:, None])
        positions = c.position[:, None] + offsets
        attend = over_slots(Placement(c.slot, jnp.where(real, positions, -1)))
        hidden, cache = model.run(variables, tokens, positions, attend, cache)
        head = out.head
        if "head" in variables:
            head = jnp.where(passes, head, jax.nn.sigmoid(head_logit(variables, hidden[:, 0])))
        now = now._replace(out=out._replace(head=head, running=out.running & (head > c.min_head)))
        # Gathered once: over a split vocabulary, top-p would take 30 collectives for each token.
        scores = sharding.constrain(logits(variables, hidden.swapaxes(0, 1)))
        if c.probe is not None:
            probed = jnp.where(passes, out.probed, jnp.take_along_axis(scores[0], c.probe, axis=1))
            now = now._replace(out=now.out._replace(probed=probed))

        def next_lane(state: tuple[Array, Array, _Progress]) -> tuple[Array, Array, _Progress]:
            lane, live, now = state
            now = extend(now, scores[lane], live)
            guessed_right = (lane < guesses) & (now.token == tokens[:, lane + 1])
            return lane + 1, live & guessed_right & has_room(now.out), now

        start = jnp.int32(0), has_room(now.out), now
        return passes + 1, cache, jax.lax.while_loop(lambda s: s[1].any(), next_lane, start)[2]

    def goes_on(state: tuple[Array, Cache, _Progress]) -> Array:
        passes, _, now = state
        return (passes == 0) | (has_room(now.out).sum() > quorum)

    shape = c.forced.shape
    out = Burst(
        jnp.zeros(shape, jnp.int32),
        jnp.zeros(shape),
        0 * c.budget,
        c.budget > 0,
        jnp.zeros(shape[0]),
        jnp.zeros((shape[0], 0) if c.probe is None else c.probe.shape),
        jnp.zeros((*shape, top), jnp.int32),
        jnp.zeros((*shape, top)),
    )
    start = jnp.int32(0), cache, _Progress(c.token, c.text if guesses else None, out)
    _, cache, now = jax.lax.while_loop(goes_on, one_pass, start)
    return cache, now.out
