"""How many decision steps of each activity a whole run holds, and so how long it takes."""

from collections.abc import Mapping
from typing import NamedTuple

from ml_collections import ConfigDict

from comap_jax.methods.comap.calibration import TAU_P, TAU_Q
from comap_jax.methods.comap.stages import Comap

Steps = dict[str, float]
"""Decision steps, by activity."""
_FORWARD_SHARE = 1 / 3  # Of an update's arithmetic.


class Sizes(NamedTuple):
    """What a run's size depends on, besides its config."""

    demonstrations: int
    demonstration_steps: float
    """Of one, on average."""
    imitated_steps: float
    """Those among them that are not random."""
    expert_steps: float
    """Of an episode that the expert plays without noise."""
    evaluated_episodes: int
    """After one stage, over all splits."""
    max_steps: int
    inherited: str | None
    """The stage that `init_from` names. It is only evaluated."""


def workload(config: ConfigDict, sizes: Sizes, length: float) -> dict[str, Steps]:
    """Returns the work of each stage, if the agent's own episodes last `length` steps."""
    stages = Comap.stages(config)
    stages = stages[stages.index(sizes.inherited) :] if sizes.inherited else stages
    work = {}
    for stage in stages:
        is_evaluated = bool(Comap.evaluated_splits(config, stage))
        steps = _evaluation(stage, is_evaluated * sizes.evaluated_episodes * length)
        if stage != sizes.inherited:
            for activity, count in _training(config, sizes, stage, length).items():
                steps[activity] = steps.get(activity, 0) + count
        work[stage] = steps
    return work


def seconds(steps: Steps, rates: Mapping[str, float]) -> float:
    """`rates` are the seconds of one decision step."""
    return sum(count * rates[activity] for activity, count in steps.items())


def _training(config: ConfigDict, sizes: Sizes, stage: str, length: float) -> Steps:
    if stage == "warm_start":
        warm, shown = config.warm_start, sizes.demonstrations * sizes.demonstration_steps
        played, imitated = warm.rollouts * length, sizes.demonstrations * sizes.imitated_steps
        first, count = ("joint", shown) if warm.joint else ("imitation", imitated)
        return {
            first: warm.policy.epochs * count,
            "drafts": played,
            "world_model": warm.world_model.epochs * (played + (0 if warm.joint else shown)),
        }
    if stage == "calibration":
        played, gates = config.calibration.tasks * length, len((*TAU_P, *TAU_Q))
        return {"drafts": played, "lookahead": gates * played}
    settings = config.reflection_init if stage == "reflection_init" else config.rounds
    imitated = min(settings.demonstrations, sizes.demonstrations) * sizes.imitated_steps
    if stage == "reflection_init":
        played = settings.episodes * sizes.expert_steps
        steps = {"shadowing": played, "reflection": settings.policy.epochs * played}
    else:
        played = settings.episodes * length
        rehearsed = min(settings.rehearsals, sizes.demonstrations) * sizes.demonstration_steps
        steps = {
            "exploring": played,
            "world_model": settings.world_model.epochs * rehearsed,
            "distillation": settings.world_model.epochs * played,
            "round_policy": settings.policy.epochs * played,
        }
    return {**steps, "imitation": settings.policy.epochs * imitated}


def _evaluation(stage: str, steps: float) -> Steps:
    """The warm start plays drafts and imagines afterwards, which is about one lookahead."""
    drafts = 0 if stage == "warm_start" else steps
    return {"drafts": drafts, "lookahead": steps, "world_model": _FORWARD_SHARE * steps}
