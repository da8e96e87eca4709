"""The objectives of the warm-up and of the actor-critic."""

import dataclasses
from typing import ClassVar

from comap_jax.data.tokens import Tokens
from comap_jax.methods.itp_r.agent import Rollout
from comap_jax.training.losses import ModelOutputs, Scalar


def td_errors(rollout: Rollout, discount: float) -> list[float]:
    """r + discount V(s') - V(s), for each move."""
    values = [*(move.value for move in rollout.moves), rollout.last_value]
    return [m.reward + discount * values[t + 1] - m.value for t, m in enumerate(rollout.moves)]


@dataclasses.dataclass(frozen=True)
class WarmUpLoss:
    """-log pi(a* | s, K*, o_K*) - horizon_weight log pi(K* | s)."""

    digits: Tokens
    horizon_weight: float
    terms: ClassVar = ("imitation", "horizon")

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, dict[str, Scalar]]:
        t = outputs.nll("imitation") | {"horizon": outputs.choice("horizon", self.digits).nll}
        return t["imitation"] + self.horizon_weight * t["horizon"], t


@dataclasses.dataclass(frozen=True)
class ActorCriticLoss:
    """-sg(delta) (log pi(a) + log pi(K)) + delta^2 / 2 - entropy_weight H(K), a mean over steps."""

    digits: Tokens
    entropy_weight: float
    terms: ClassVar = ("action", "horizon", "value")

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, dict[str, Scalar]]:
        horizon = outputs.choice("horizon", self.digits)
        actor = outputs.policy_gradient("action") + horizon.policy_gradient
        critic = outputs.squared_error("value") / 2
        terms = {"actor": actor, "critic": critic, "entropy": horizon.entropy}
        return actor + critic - self.entropy_weight * horizon.entropy, terms
