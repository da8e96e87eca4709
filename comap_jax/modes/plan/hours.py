"""A lower bound on a run's hours: the arithmetic of its training, at the devices' peak rate."""

import math
import types
from typing import Any

from comap_jax.config import method_of, resolve
from comap_jax.core.harness import Harness
from comap_jax.data.chat import Chat
from comap_jax.model import huggingface
from comap_jax.model.architecture import Architecture
from comap_jax.model.names import local_folder
from comap_jax.model.tokenizer import load_tokenizer
from comap_jax.modes.check import trial
from comap_jax.runner import inputs, loop, stored
from comap_jax.schema import Config

_STAND_IN = {
    "model": {"name": "scratch-micro", "dtype": "float32", "lora_rank": 0, "revision": None},
    "mesh": dict.fromkeys(("data", "fsdp", "tensor", "replicas", "scan_layers")),
    "train": {"attention": "blockwise", "row_step": None, "fill_rows": True, "remat": False},
    "rollout": {"slots": 16, "rows": 16, "chunk": 8, "guesses": 0},
    "prompt": {"cut": True, "condense": True}
    | dict.fromkeys(("max_action_tokens", "max_observation_tokens", "max_reflection_tokens"), 2),
    "eval": {"watch": False, "max_episodes": 1},
}
"""A check's trial with this small model counts the decision steps that each phase learns."""
_EPISODES = 64


def at_least(config: Config, arch: Architecture, flops: float) -> dict[str, float]:
    """By the length of the agent's episodes. Each epoch must read each episode's text once."""
    name, revision = config.model.name, config.model.revision
    folder = local_folder(name) or huggingface.download(name, revision, [*huggingface.SMALL_FILES])
    backend: Any = types.SimpleNamespace(chat=Chat(load_tokenizer(folder)))
    with inputs.for_training(config) as env:
        tried = trial.run(resolve(config, _STAND_IN), env, None)
        method = method_of(config)(Harness(config, env, backend))
        replays = [[*method.prompts.replay(e)] for e in tried.demonstrations[:_EPISODES] if e.steps]
    opening, whole = (sum(len(replay[i][0].tokens) for replay in replays) for i in (0, -1))
    episodes, steps = max(len(replays), 1), max(sum(map(len, replays)), 1)
    stages, found = loop.remaining_stages(method, stored.origin(config)), tried.found
    learned = [w for w in found.work if w.phase in found.first_losses and w.stage in stages]

    def tokens(length: float) -> float:
        played = opening / episodes + (length - 1) * max(whole - opening, 0) / steps
        return sum(work.steps * whole / steps + work.episodes * played for work in learned)

    hours = training_flops(arch, config.model.lora_rank) / flops / 3600
    return {assumption: hours * tokens(length) for assumption, length in tried.lengths.items()}


def training_flops(arch: Architecture, lora_rank: int) -> float:
    """Of one token in the layers' matrices. A frozen one needs no gradient of its own."""
    active = arch.mixture.active / arch.mixture.experts if arch.mixture else 1
    weights = sum(
        math.prod(shape) * (active if path.endswith("_kernel") else 1)
        for path, shape in huggingface.param_shapes(arch).items()
        if path.endswith("kernel")
    )
    return weights * (4 if lora_rank else 6)
