"""Imagine-then-Plan, trained (arXiv 2601.08955).

At each step the policy picks a horizon K, imagines K steps with a frozen world model, and acts on
the last state that it imagined. Both heads read the last token of one control prompt: the horizon
head is the digits' rows of the output matrix, and the value head is the role's scalar head.
"""

from comap_jax.methods.itp_r.agent import Move, Plan, Planner, Rollout, reward
from comap_jax.methods.itp_r.losses import ActorCriticLoss, WarmUpLoss, td_errors
from comap_jax.methods.itp_r.stages import ItpR

__all__ = [
    "ActorCriticLoss",
    "ItpR",
    "Move",
    "Plan",
    "Planner",
    "Rollout",
    "WarmUpLoss",
    "reward",
    "td_errors",
]
