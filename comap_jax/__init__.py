"""Language agents that learn together with a textual world model.

Everything is imported on first use, so that environments and `--help` start without JAX.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from comap_jax.envs import make_env
from comap_jax.errors import UserError

if TYPE_CHECKING:
    from comap_jax.inference.language_model import LanguageModel
    from comap_jax.runner.interactive import InteractiveAgent
    from comap_jax.runner.world_model import InteractiveWorldModel

__all__ = ["UserError", "load_agent", "load_model", "load_world_model", "make_env"]


def load_model(
    name: str | os.PathLike[str], dtype: str = "float32", revision: str | None = None
) -> "LanguageModel":
    """Loads a Qwen or Llama-family checkpoint from a hub id or a folder."""
    from comap_jax.inference.language_model import LanguageModel

    return LanguageModel.load(os.fspath(name), dtype, revision)


def load_agent(
    workdir: str | os.PathLike[str],
    stage: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "InteractiveAgent":
    """Loads a run's agent as it was after `stage`, by default its best on `tuning`.

    It samples as the run's evaluation does. `overrides` sets runtime keys, such as
    `{"eval.temperature": 0.0, "env.data_dir": "games"}`.
    """
    from comap_jax.runner.interactive import load_agent

    return load_agent(workdir, stage, overrides)


def load_world_model(
    path: str | os.PathLike[str],
    stage: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "InteractiveWorldModel":
    """Loads the world model of an export, or of a run after `stage`, by default its best.

    `overrides` sets runtime keys, such as `{"rollout.slots": 8}`.
    """
    from comap_jax.runner.world_model_loading import load_world_model

    return load_world_model(path, stage, overrides)
