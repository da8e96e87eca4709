"""Optimisers and learning-rate schedules."""

import math

import jax
import optax

from comap_jax.schema import OptimizerConfig
from comap_jax.types import Params

_TRAPEZOID_DECAY = 0.4


def make_optimizer(settings: OptimizerConfig) -> optax.GradientTransformation:
    """Returns updates at a learning rate of 1, so that one compiled step serves every phase."""

    def matrices(weights: Params) -> Params:
        return jax.tree.map(lambda x: x.ndim > 1, weights)

    def projections(weights: Params) -> Params:
        def label(path: tuple, x: jax.Array) -> str:
            return "muon" if x.ndim > 1 and "embedding" not in path[-1].key else "adam"

        return jax.tree.map_with_path(label, weights)

    def axes(weights: Params) -> Params:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(-2, -1), weights)

    direction = optax.scale_by_adam()
    if settings.name == "muon":
        adam = optax.chain(direction, optax.scale(settings.adam_ratio))
        muon = optax.contrib.scale_by_muon(weight_dimension_numbers=axes)
        direction = optax.partition({"muon": muon, "adam": adam}, projections)
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        direction,
        optax.add_decayed_weights(settings.weight_decay, matrices),
        optax.scale(-1),
    )


def schedule(settings: OptimizerConfig, progress: float) -> float:
    """Returns the share of the peak rate when a phase is `progress` (0 to 1) of the way through."""
    if progress < settings.warmup_ratio:
        return progress / settings.warmup_ratio
    if settings.schedule == "trapezoid":
        return min((1 - progress) / _TRAPEZOID_DECAY, 1)
    decayed = (progress - settings.warmup_ratio) / (1 - settings.warmup_ratio)
    return (1 + math.cos(math.pi * decayed)) / 2
