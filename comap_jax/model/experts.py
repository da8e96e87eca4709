"""A mixture of experts: each token passes through the few gated MLPs that a router picks.

No token is dropped, every shape is fixed, and there is no loop. `jax.lax.ragged_dot` would be
shorter, but for a CPU or a GPU it compiles to a masked product with all the experts.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from comap_jax.model import sharding
from comap_jax.model.architecture import Mixture
from comap_jax.model.matmul import dot, on_cpu

Tokens = Float[Array, "tokens width"]
Chosen = Int[Array, "tokens active"]
Outputs = Float[Array, "tokens active width"]
_FEW_TOKENS = 256  # Up to here an accelerator takes longer to read a matrix than to multiply by it.


class Mlps(NamedTuple):
    """Gated MLPs, stacked."""

    gate: Float[Array, "experts width features"]
    up: Float[Array, "experts width features"]
    down: Float[Array, "experts features width"]

    def __call__(self, x: Float[Array, "experts n width"]) -> Float[Array, "experts n width"]:
        gate, up = (dot("eni,eio->eno", x, matrix) for matrix in (self.gate, self.up))
        return dot("eni,eio->eno", nn.silu(gate) * up, self.down)


class Experts(nn.Module):
    """On a mesh each device holds some features of every expert, so no routing unbalances them."""

    mixture: Mixture
    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "rows tokens width"]) -> Float[Array, "rows tokens width"]:
        count, width = self.mixture.experts, x.shape[-1]

        def weight(name: str, *shape: int) -> Array:
            return self.param(f"{name}_kernel", nn.initializers.lecun_normal(), shape)

        scores = dot("rti,ie->rte", x, weight("router", width, count).astype(x.dtype), jnp.float32)
        shares, chosen = jax.lax.top_k(jax.nn.softmax(scores), self.mixture.active)
        if self.mixture.renormalised:
            shares /= shares.sum(-1, keepdims=True)
        gate, up = (weight(name, count, width, self.features) for name in ("gate", "up"))
        mlps = [w.astype(x.dtype) for w in (gate, up, weight("down", count, self.features, width))]

        rows, split = [sharding.ROWS], sharding.expert_axes_at_work(self.features)
        by_features: sharding.Axes = None, None, split
        inputs = [rows, rows, rows, by_features, by_features, by_features[1:]]
        mix = sharding.per_device(_mix, inputs, [split, sharding.ROWS])
        return mix(x, chosen, shares, *mlps).sum(0).astype(x.dtype)


def _mix(
    x: Float[Array, "rows tokens width"],
    chosen: Int[Array, "rows tokens active"],
    shares: Float[Array, "rows tokens active"],
    *matrices: Array,
) -> Float[Array, "1 rows tokens width"]:
    """One device's part of the weighted sum."""
    tokens, chosen, shares = (each.reshape(-1, each.shape[-1]) for each in (x, chosen, shares))
    mlps = Mlps(*matrices)
    reads_all = not on_cpu() and len(tokens) <= _FEW_TOKENS and 3 * chosen.size >= len(mlps.up)
    outputs = (through_all if reads_all else in_tiles)(mlps, tokens, chosen)
    return (outputs * shares[..., None]).sum(1).reshape(1, *x.shape)


def in_tiles(mlps: Mlps, x: Tokens, chosen: Chosen) -> Outputs:
    """Sorts the choices by expert into tiles, and multiplies each tile by a copy of its expert.

    A tile is as large as an expert's average load. However uneven the loads are, the padding of
    the experts' last tiles then at most doubles the work.
    """
    experts, choices = len(mlps.up), chosen.ravel()
    size = max(chosen.size // experts, 1)
    tiles = (chosen.size + min(experts, chosen.size) * (size - 1)) // size

    loads = jnp.bincount(choices, length=experts)
    padding = -loads % size
    ranks = jnp.argsort(jnp.argsort(choices))
    places = ranks + (jnp.cumsum(padding) - padding)[choices]
    sources = jnp.zeros(tiles * size, int).at[places].set(jnp.arange(chosen.size) // len(chosen.T))
    owners = jnp.zeros(tiles, int).at[places // size].set(choices)

    outputs = Mlps(*(matrix[owners] for matrix in mlps))(x[sources].reshape(tiles, size, -1))
    return outputs.reshape(tiles * size, -1)[places].reshape(*chosen.shape, -1)


def through_all(mlps: Mlps, x: Tokens, chosen: Chosen) -> Outputs:
    """Reads each expert once, in place. When a few tokens choose many, copies would cost more."""
    outputs = mlps(jnp.broadcast_to(x, (len(mlps.up), *x.shape)))
    return outputs[chosen, jnp.arange(len(x))[:, None]]
