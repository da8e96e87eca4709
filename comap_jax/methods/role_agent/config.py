"""Role-Agent's config keys."""

from typing import Literal

from comap_jax.core import Fraction, NonNegativeInt, PositiveInt, Section


class RoleAgentConfig(Section):
    """The settings of state prediction, failure analysis, and the revisiting of failed tasks."""

    #: Observations predicted after each action; 0 turns that off; else 5% of the step limit
    horizon: NonNegativeInt | None = None
    analysis: Literal["model", "rule", "off"] = "model"  #: What analyses the failures
    analysis_tokens: PositiveInt = 256  #: Most tokens of an analysis
    memory: PositiveInt = 512  #: Latest failures that are kept
    candidates: PositiveInt = 8  #: Stored failures that the model chooses among
    retrieved: NonNegativeInt = 3  #: Most tasks retrieved for a failure
    revisits: Fraction = 0.25  #: Share of an iteration's tasks that are drawn by priority
    decay: Fraction = 0.8  #: Decay of the priorities, per iteration
