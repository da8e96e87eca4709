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
from comap_jax.core.challenge import ChallengeConfig
from comap_jax.schema import EvalConfig, MethodConfig, Runtime

ABLATIONS = (
    *("no_future_state", "no_expert_sft", "no_reflection_init", "no_action_gate"),
    *("no_online_reflection", "frozen_world_model", "no_world_model_warm_up", "no_real_state_loss"),
    *("no_distillation", "always_imagined"),
    # The paper's ten are above. These are further controls.
    *("always_real", "no_reflection", "off_policy_world_model", "distillation_control"),
)
_Penalty = Annotated[float, msgspec.Meta(ge=1, le=1e9, description="a number, 1 or more")]


class ComapConfig(MethodConfig):
    """The gates' thresholds and the losses' weights."""

    tau_p: Fraction = 0.5  #: A revision needs `p` above this
    tau_q: Fraction = 0.6  #: A revision needs `q` above this
    tau_wm: Fraction = 0.6  #: Agreement with the teacher from which an imagined state is used
    alpha: NonNegativeFloat = 1.0  #: Weight of the online reflection loss
    beta: NonNegativeFloat = 0.01  #: Weight of the refinement head's online BCE
    ref_weight: NonNegativeFloat = 1.0  #: Weight of the loss on the first reflection labels
    eta: NonNegativeFloat = 0.5  #: Weight of self-distillation
    mu: Fraction = 0.99  #: The teacher's EMA decay, per update
    #: The divergence from the teacher to the student
    divergence: Literal["forward_kl", "reverse_kl", "jensen_shannon"] = "forward_kl"
    distill_prefix: Literal["student", "real"] = "student"  #: The state that it is taken along
    distill_share: Fraction = 1.0  #: Share of transitions that are distilled
    hint_share: Fraction = 0.1  #: Share of transitions that are also learned in teacher mode
    hint_weight: NonNegativeFloat = 0.1  #: Weight of that teacher-mode loss
    state_tail_weight: NonNegativeFloat = 1.0  #: Weight of a state's tokens after its first
    own_reflector: bool = False  #: A copy of the policy reflects, so drafts learn only to act
    rationale: bool | None = None  #: Reflection writes its reasons; else unless from scratch
    reflection_thoughts: bool = False  #: Without a rationale, its targets keep their thought

    def __post_init__(self) -> None:
        for pair in {"always_imagined", "always_real"}, {"no_distillation", "distillation_control"}:
            if pair.issubset(self.ablations or ()):
                raise UserError(f"method.ablations cannot hold both {' and '.join(sorted(pair))}.")


class ComapWarmStartConfig(WarmStartConfig):
    """The warm start of both models."""

    rehearsals: PositiveInt | None = None  #: Demonstrations that the world model learns; else all
    probes: NonNegativeInt = 0  #: Made-up actions tried in forks at each step, for the world model


class ReflectionInitConfig(Section):
    """The stage in which the policy first learns to reflect."""

    episodes: PositiveInt = 1000  #: Expert episodes in which drafts are labelled
    demonstrations: NonNegativeInt = 0  #: Demonstrations imitated beside them
    replay: bool = False  #: Follow the demonstrations, in place of asking the expert
    roll_in: Fraction = 0.0  #: Share of steps that execute the draft, and so label its mistakes
    keep_share: PositiveFraction = 1.0  #: Share of the labels to keep a draft that are learned
    policy: FitConfig = FitConfig()


class ReturnsConfig(Section):
    """The rollouts that value an action."""

    continuation: Literal["expert", "policy"] = "expert"  #: Who plays on after the action
    discount: PositiveFraction = 0.95  #: Discount per step
    margin: NonNegativeFloat = 0.02  #: Gain in return from which a draft should be revised


class RoundsConfig(Section):
    """The rounds of co-evolution."""

    count: NonNegativeInt = 3  #: Rounds of co-evolution
    episodes: PositiveInt = 3119  #: Episodes played in each
    demonstrations: NonNegativeInt = 3119  #: Demonstrations imitated in each
    rehearsals: NonNegativeInt = 0  #: Demonstrations that the world model learns again in each
    #: The online labels: the paper's `gate`, the release's `success`, or ones from forks
    labels: Literal["gate", "success", "hindsight", "expert"] = "gate"
    judge: Literal["rule", "policy"] = "rule"  #: What compares two outcomes in hindsight
    alternatives: NonNegativeInt = 2  #: Extra samples that hindsight tries for a wasted draft
    probes: NonNegativeInt = 0  #: Samples tried in forks at each step, for the world model
    patience: PositiveInt | None = None  #: Steps in a row with nothing new that end an episode
    policy: FitConfig = FitConfig()
    world_model: FitConfig = FitConfig()


class AlternativesConfig(Section):
    """How further actions are sampled, for hindsight and for probes."""

    temperature: PositiveFloat = 1.0  #: Temperature of the alternatives to a draft


class CalibrationConfig(Section):
    """The stage that chooses the action gate's thresholds."""

    tasks: NonNegativeInt = 0  #: `tuning` tasks on which a last stage chooses `tau_p` and `tau_q`
    harm: _Penalty = 2.0  #: Penalty for each task that lookahead loses; one that it saves scores 1


class ComapEvalConfig(EvalConfig):
    """Evaluation, with the diagnostics of reflection."""

    max_revisions: Runtime[NonNegativeInt] = 200  #: Revisions valued for URR, HRR and BRP
    reviewed_episodes: Runtime[PositiveInt | None] = None  #: Episodes behind those and Delta-F1
    controls: Runtime[bool] = False  #: The last stage also plays with shuffled predictions


SECTIONS: Sections = {
    "method": ComapConfig,
    "warm_start": ComapWarmStartConfig,
    "reflection_init": ReflectionInitConfig,
    "returns": ReturnsConfig,
    "rounds": RoundsConfig,
    "lookahead": AlternativesConfig,
    "calibration": CalibrationConfig,
    "challenge": ChallengeConfig,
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
    writes_rationale: bool
    initialises_reflection: bool
    reflects_online: bool
    warms_up_policy: bool
    learns_from_wins: bool
    """The variant of the authors' release: only won episodes count, and they train the draft."""
    warms_up_world_model: bool
    trains_world_model: bool
    is_on_policy: bool
    eta: float
    distill_share: float
    state_weight: float
    """The weight of the real next state's cross-entropy in a round."""
    calibrates: bool


def settings_of(config: Config) -> Settings:
    """Returns the settings of a config."""
    method = config.method
    assert isinstance(method, ComapConfig)

    def has(*ablations: str) -> bool:
        return not set(ablations).isdisjoint(method.ablations or ())

    is_gated = not has("no_action_gate")
    is_on_policy = not has("off_policy_world_model", "frozen_world_model")
    eta = method.eta if is_on_policy and not has("no_distillation", "distillation_control") else 0.0
    return Settings(
        method,
        tau_p=method.tau_p if is_gated else -1.0,
        tau_q=method.tau_q if is_gated else -1.0,
        tau_wm=0.0 if has("always_imagined") else math.inf if has("always_real") else method.tau_wm,
        reflects=not has("no_reflection"),
        imagines=not has("no_reflection", "no_future_state"),
        writes_rationale=not config.model.from_scratch
        if method.rationale is None
        else method.rationale,
        initialises_reflection=not has("no_reflection", "no_reflection_init"),
        reflects_online=not has("no_online_reflection"),
        warms_up_policy=not has("no_expert_sft"),
        learns_from_wins=config.rounds.labels == "success",
        warms_up_world_model=not has("no_world_model_warm_up"),
        trains_world_model=not has("frozen_world_model"),
        is_on_policy=is_on_policy,
        eta=eta,
        distill_share=method.distill_share if eta else 0.0,
        state_weight=0.0
        if has("no_real_state_loss")
        else 1 + method.eta * has("distillation_control"),
        calibrates=is_gated and config.calibration.tasks > 0 and not has("no_reflection"),
    )
