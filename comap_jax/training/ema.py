"""The exponential moving average that a teacher follows its student by."""

import jax
import jax.numpy as jnp

from comap_jax.model.transformer import Variables


@jax.jit
def ema(teacher: Variables, student: Variables, decay: float) -> Variables:
    """Always in float32: in bfloat16, steps this small round to nothing."""
    return jax.tree.map(
        lambda t, s: decay * t.astype(jnp.float32) + (1 - decay) * s.astype(jnp.float32),
        teacher,
        student,
    )
