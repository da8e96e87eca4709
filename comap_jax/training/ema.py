"""The exponential moving average that a teacher follows its student by."""

import jax
import jax.numpy as jnp

from comap_jax.types import Params


@jax.jit
def ema(teacher: Params, student: Params, decay: float) -> Params:
    """Always in float32: in bfloat16, steps this small round to nothing."""
    return jax.tree.map(
        lambda t, s: decay * t.astype(jnp.float32) + (1 - decay) * s.astype(jnp.float32),
        teacher,
        student,
    )
