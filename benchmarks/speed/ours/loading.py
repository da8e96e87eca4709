"""The model as a run builds it, from the workload's config."""

import functools
from typing import NamedTuple

import jax

from benchmarks.speed.protocol import Workload
from comap_jax.config import resolve
from comap_jax.model import huggingface
from comap_jax.model.transformer import Transformer
from comap_jax.runner import build
from comap_jax.schema import Config
from comap_jax.training.mesh import device_memory
from comap_jax.types import Params


class Loaded(NamedTuple):
    config: Config
    model: Transformer
    params: Params


def load(workload: Workload) -> Loaded:
    config, checkpoint = resolve(workload["config"]), huggingface.locate(workload["model"])
    device = jax.devices()[0]
    model = build.transformer(config, checkpoint.arch, device.platform, device_memory(device))
    return Loaded(config, model, _params(workload["model"], workload["dtype"]))


def forget() -> None:
    """Frees the weights, which the sides of one process otherwise share."""
    _params.cache_clear()


@functools.cache
def _params(folder: str, dtype: str) -> Params:
    return huggingface.read_params(huggingface.locate(folder), dtype)
