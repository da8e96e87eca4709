"""COMAP's config keys, and the settings that its ablations come to."""

import math
from typing import Annotated, Literal, NamedTuple

import msgspec

from comap_jax.core import (
    Config,
    FitConfig,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    Section,
    Sections,
    UserError,
    WarmStartConfig,
)
from comap_jax.schema import EvalConfig, MethodConfig, Runtime

ABLATIONS = (
    "no_reflection",
    "no_future_state",
    "no_reflection_init",
    "frozen_world_model",
    "no_distillation",
    "distillation_control",
    "no_action_gate",
    "always_imagined",
    "always_real",
)
_Penalty = Annotated[float, msgspec.Meta(ge=1, le=1e9, description="a number, 1 or more")]


class ComapConfig(MethodConfig):
    """The gates' thresholds and the losses' weights."""

    tau_p: Fraction = 0.5  #: A revision needs `p` above this
    tau_q: Fraction = 0.6  #: A revision needs `q` above this
    tau_wm: Fraction = 0.6  #: Delta-F1 from which the policy trains on the imagined state
    alpha: NonNegativeFloat = 1.0  #: Weight of the reflection loss
    beta: NonNegativeFloat = 0.01  #: Weight of the refinement head's BCE
    eta: NonNegativeFloat = 0.5  #: Weight of self-distillation
    mu: Fraction = 0.99  #: The teacher's EMA decay, per update
    #: The divergence from the teacher to the student
    divergence: Literal["forward_kl", "reverse_kl", "jensen_shannon"] = "forward_kl"
    distill_prefix: Literal["student", "real"] = "student"  #: The state that it is taken along
    distill_share: Fraction = 1.0  #: Share of transitions that are distilled
    hint_share: Fraction = 0.1  #: Share of transitions that are also learned in teacher mode
    hint_weight: NonNegativeFloat = 0.1  #: Weight of that teacher-mode loss
    state_tail_weight: NonNegativeFloat = 1.0  #: Weight of a state's tokens after its first
    reflection_thoughts: bool = False  #: Reflection targets keep their thought

    def __post_init__(self) -> None:
        for pair in {"always_imagined", "always_real"}, {"no_distillation", "distillation_control"}:
            if pair.issubset(self.ablations or ()):
                raise UserError(f"method.ablations cannot hold both {' and '.join(sorted(pair))}.")


class ComapWarmStartConfig(WarmStartConfig):
    """The warm start of both models."""

    probes: NonNegativeInt = 0  #: Made-up actions tried in forks at each step, for the world model


class ReflectionInitConfig(Section):
    """The stage in which the policy first learns to reflect."""

    episodes: PositiveInt = 1000  #: Expert episodes in which drafts are labelled
    demonstrations: NonNegativeInt = 0  #: Demonstrations imitated beside them
    replay: bool = False  #: Follow the demonstrations, in place of asking the expert
    policy: FitConfig = FitConfig()


class ReturnsConfig(Section):
    """The rollouts that value an action."""

    continuation: Literal["expert", "policy"] = "expert"  #: Who plays on after the action
    discount: PositiveFraction = 0.95  #: Discount per step


class RoundsConfig(Section):
    """The rounds of co-evolution."""

    count: NonNegativeInt = 3  #: Rounds of co-evolution
    episodes: PositiveInt = 3119  #: Episodes played in each
    demonstrations: NonNegativeInt = 3119  #: Demonstrations imitated in each
    rehearsals: NonNegativeInt = 0  #: Demonstrations that the world model learns again in each
    labels: Literal["hindsight", "success", "expert"] = "hindsight"  #: The source of online labels
    judge: Literal["rule", "policy"] = "rule"  #: What compares two outcomes in hindsight
    alternatives: NonNegativeInt = 2  #: Extra samples that hindsight tries for a wasted draft
    probes: NonNegativeInt = 0  #: Samples tried in forks at each step, for the world model
    patience: PositiveInt | None = None  #: Steps in a row with nothing new that end an episode
    policy: FitConfig = FitConfig()
    world_model: FitConfig = FitConfig()


class LookaheadConfig(Section):
    """The search over further candidates."""

    candidates: NonNegativeInt = 0  #: Further actions sampled for a doubted draft
    temperature: PositiveFloat = 1.0  #: Temperature of candidates, alternatives and probes
    depth: PositiveInt = 1  #: Imagined steps over which the candidates are compared
    sure: Fraction | None = None  #: Probability from which a new draft is executed at once


class CalibrationConfig(Section):
    """The stage that chooses the action gate's thresholds."""

    tasks: NonNegativeInt = 0  #: `tuning` tasks on which a last stage chooses `tau_p` and `tau_q`
    harm: _Penalty = 2.0  #: Penalty for each task that lookahead loses; one that it saves scores 1


class ComapEvalConfig(EvalConfig):
    """Evaluation, with the diagnostics of reflection."""

    max_revisions: Runtime[NonNegativeInt] = 200  #: Revisions valued for URR, HRR and BRP
    controls: Runtime[bool] = False  #: The last stage also plays with shuffled predictions


SECTIONS: Sections = {
    "method": ComapConfig,
    "warm_start": ComapWarmStartConfig,
    "reflection_init": ReflectionInitConfig,
    "returns": ReturnsConfig,
    "rounds": RoundsConfig,
    "lookahead": LookaheadConfig,
    "calibration": CalibrationConfig,
    "eval": ComapEvalConfig,
}


class Settings(NamedTuple):
    """The `method` section with its ablations applied. The algorithm reads only this."""

    method: ComapConfig
    tau_p: float
    tau_q: float
    tau_wm: float
    reflects: bool
    imagines: bool
    initialises_reflection: bool
    trains_world_model: bool
    has_teacher: bool
    distill_share: float
    state_weight: float
    """The weight of the real next state's cross-entropy in a round."""
    searches: bool
    calibrates: bool


def settings_of(config: Config) -> Settings:
    """Returns the settings of a config."""
    method = config.method
    assert isinstance(method, ComapConfig)

    def has(*ablations: str) -> bool:
        return not set(ablations).isdisjoint(method.ablations or ())

    is_gated, has_teacher = not has("no_action_gate"), not has(*_WITHOUT_TEACHER)
    return Settings(
        method,
        tau_p=method.tau_p if is_gated else -1.0,
        tau_q=method.tau_q if is_gated else -1.0,
        tau_wm=0.0 if has("always_imagined") else math.inf if has("always_real") else method.tau_wm,
        reflects=not has("no_reflection"),
        imagines=not has("no_reflection", "no_future_state"),
        initialises_reflection=not has("no_reflection", "no_reflection_init"),
        trains_world_model=not has("frozen_world_model"),
        has_teacher=has_teacher,
        distill_share=method.distill_share if has_teacher and method.eta else 0.0,
        state_weight=1 + method.eta * has("distillation_control"),
        searches=is_gated and config.lookahead.candidates > 0,
        calibrates=is_gated and config.calibration.tasks > 0 and not has("no_reflection"),
    )


_WITHOUT_TEACHER = "no_distillation", "distillation_control", "frozen_world_model"
