"""What the solver and the proposer earn."""

from collections.abc import Sequence

import jax
import optax

from comap_jax.core import Environment, Episode, Params, Scalar, metrics
from comap_jax.methods.grpo import standardised

REFUSED = -1.0
"""No cosine is lower, so a refused task never outranks a valid one."""
_WEIGHTS = 0.5, 0.3, 0.2


def solver_advantages(group: Sequence[Episode], env: Environment) -> list[float]:
    """Success, progress and the share of accepted actions, each standardised before the sum."""
    parts = (
        [float(episode.success) for episode in group],
        [env.progress(episode) for episode in group],
        [1 - (metrics.mean(metrics.rejections(episode, env)) or 0) for episode in group],
    )
    return [
        sum(weight * x for weight, x in zip(_WEIGHTS, own, strict=True))
        for own in zip(*map(standardised, parts), strict=True)
    ]


def by_success(reward: str, rate: float) -> float:
    """The rewards that need no gradient."""
    return {"hardness": 1 - rate, "uncertainty": 1 - 2 * abs(rate - 0.5), "validity": 1.0}[reward]


@jax.jit
def cosine(gradient: Params, reference: Params) -> Scalar:
    """0 if either is zero."""
    norms = optax.tree.norm(gradient) * optax.tree.norm(reference)
    return jax.numpy.where(norms > 0, optax.tree.vdot(gradient, reference) / norms, 0.0)
