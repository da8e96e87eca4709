"""The config keys of `task_proposer`."""

from typing import Literal

from comap_jax.core import (
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Section,
    UserError,
)
from comap_jax.methods.grpo import GroupSize


class ProposerConfig(Section):
    """Where new tasks come from, and what makes one good."""

    #: What gives new tasks; else the model, if the game admits written ones
    source: Literal["model", "selection", "generator"] | None = None
    #: What a task earns
    reward: Literal["alignment", "hardness", "uncertainty", "validity"] = "alignment"
    reference_split: Literal["tuning", "tuning_hard"] = "tuning"  #: Where gradients should point
    reference_tasks: PositiveInt = 100  #: Tasks of that split, played in each round
    lessons: NonNegativeInt = 2000  #: Training tasks that the warm start learns to write
    probes: PositiveInt = 200  #: Those that it also plays, to find its first weaknesses
    proposals: GroupSize = 32  #: Tasks written for each weakness; two valid ones are played
    update: Literal["grpo", "imitation"] = "grpo"  #: How the solver and the proposer learn
    new: Fraction = 0.5  #: Share of an iteration's tasks that are found for weaknesses
    replay: Fraction = 0.25  #: Share that are the best so far; the rest show the weaknesses
    weight: NonNegativeFloat = 0.1  #: Weight of a written token's advantage beside an action's

    def __post_init__(self) -> None:
        if self.new + self.replay >= 1:
            raise UserError(
                "task_proposer.new and task_proposer.replay must add up to less than 1: "
                "weaknesses are found on the other tasks."
            )
