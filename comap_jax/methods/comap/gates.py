"""The two gates, and the confidence that one of them reads."""

import math
import statistics
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool


def confidence(log_probs: Sequence[float]) -> float:
    """`q`: the geometric mean of the probabilities of the refined action's tokens."""
    return math.exp(statistics.fmean(log_probs)) if log_probs else 0.0


@jax.jit
def action_gate(
    p: ArrayLike, q: ArrayLike, differs: ArrayLike, tau_p: float, tau_q: float
) -> Bool[Array, "*n"]:
    """Whether to execute the refined action in place of the draft."""
    return jnp.greater(p, tau_p) & jnp.greater(q, tau_q) & differs


@jax.jit
def world_state_gate(delta_f1: ArrayLike, tau_wm: float) -> Bool[Array, "*n"]:
    """Whether the policy learns to reflect on the imagined state, and not on the real one.

    `delta_f1` must compare the imagined state with the draft's own real outcome, also when
    another action was executed.
    """
    return jnp.greater_equal(delta_f1, tau_wm)
