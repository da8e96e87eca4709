"""Dropout whose mask is a hash of each element's place.

XLA computes a hash inside the kernel that uses it, on whichever device holds the element. Bits from
`jax.random` would be written out first, and outweigh all else that a layer moves.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

_GOLDEN = np.uint32(0x9E3779B9)


def dropout(
    x: Float[Array, "rows tokens features"], key: jax.Array, rate: float
) -> Float[Array, "rows tokens features"]:
    first, second = jax.random.key_data(key)[:2]
    rows, tokens, features = (jnp.arange(n, dtype=jnp.uint32) for n in x.shape)
    of_token = _mix(_mix(rows[:, None] * _GOLDEN + first) + tokens * _GOLDEN)
    bits = _mix(of_token[..., None] ^ _mix(features * _GOLDEN + second))
    return jnp.where(bits >= np.uint32(rate * 2**32), x / (1 - rate), 0)


def _mix(x: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """MurmurHash3's finaliser: every bit of the input flips about half of the output's."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
