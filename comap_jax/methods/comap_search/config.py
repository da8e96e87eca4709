"""The config keys of `comap_search`."""

from comap_jax.core import (
    FitConfig,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    Section,
)

ABLATIONS = "no_world_model", "frozen_world_model", "shuffled_predictions", "no_reanalysis"


class LookaheadConfig(Section):
    """The search before a real step."""

    budget: PositiveInt = 32  #: Most newly imagined steps before one real step
    episode_budget: PositiveInt | None = None  #: Imagined steps after which each real one gets few
    candidates: NonNegativeInt = 3  #: Actions that are tried beside the draft, in each state
    min_probability: Fraction = 0.005  #: The policy's least probability for such an action
    depth: PositiveInt = 15  #: Most imagined steps in a row
    confidence: Fraction = 0.2  #: Probability of an imagined state below which search stops there
    veto: Fraction = 0.95  #: Probability of a rejection above which an action is avoided
    value_weight: NonNegativeFloat = 0.5  #: Weight of the log value beside the log-probability
    forget_rejected: bool = False  #: A rejected step leaves the history, and the next one is tried
    sure: Fraction | None = None  #: Probability from which an accepted draft needs no search


class ComapSearchConfig(Section):
    """What the world model learns, and what is distilled from it."""

    exploration: Fraction = 0.1  #: Share of training steps that execute a candidate at random
    discount: PositiveFraction = 0.9  #: Discount per step of the value
    copy_weight: NonNegativeFloat = 0.3  #: Weight of a state's unchanged tokens
    max_entropy: PositiveFloat = 1.5  #: Entropy in nats above which a token counts as unknowable
    outcome_weight: NonNegativeFloat = 0.1  #: Weight of rejection, end, reward and value
    world_model: FitConfig = FitConfig(epochs=1)
    transitions: PositiveInt = 50_000  #: Latest real steps that the world model learns again
    imagined_tasks: NonNegativeInt = 1000  #: Training tasks searched from their first observation
    imagined_states: NonNegativeInt = 500  #: States of the round's lost episodes searched again
    imagined_rounds: NonNegativeInt = 0  #: Further rounds that only search and distil
    imagined_wins: PositiveInt = 10_000  #: Latest imagined wins that the policy imitates
