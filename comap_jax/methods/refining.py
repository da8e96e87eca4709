"""What GRPO, ETO and their heirs share: one warm start, and then rounds of play and learning."""

import abc

from ml_collections import ConfigDict

from comap_jax.config import REFINING
from comap_jax.methods.acting import POLICY
from comap_jax.methods.sft import Sft
from comap_jax.methods.warm_starts import fit_policy, state_room
from comap_jax.training.checkpoints import State


class Refining(Sft):
    """It acts as `sft` does, with no lookahead."""

    @classmethod
    def stages(cls, config: ConfigDict) -> list[str]:
        count = config[REFINING[config.method.name]].rounds
        return ["warm_start", *(f"round_{n}" for n in range(1, count + 1))]

    @classmethod
    def roles(cls, config: ConfigDict) -> tuple[str, ...]:
        return POLICY, *cls.twins

    @classmethod
    def warm_start_recipe(cls, config: ConfigDict) -> object:
        return "refining"

    def reserve(self) -> int:
        """One transition, whatever the method, so that all have the same warm start."""
        return super().reserve() + state_room(self)

    def train(self, stage: str, state: State) -> State:
        if stage == "warm_start":
            return self.warm_start(state)
        return self.round(int(stage.removeprefix("round_")), state)

    def warm_start(self, state: State) -> State:
        return dict.fromkeys(state, fit_policy(self, state[POLICY]))

    @abc.abstractmethod
    def round(self, number: int, state: State) -> State:
        """`number` counts from 1."""
