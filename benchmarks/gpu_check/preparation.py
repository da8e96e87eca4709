"""A Qwen3 with random weights and a vocabulary of words, and work for it from `household`."""

import shutil
from pathlib import Path

import torch
import transformers

from benchmarks.speed import preparation
from benchmarks.speed.protocol import Workload
from comap_jax import make_env
from comap_jax.config import resolve
from comap_jax.data.demonstrations import expert_demonstrations
from comap_jax.data.prompt_builder import stock_phrases
from comap_jax.envs import Environment
from comap_jax.model import scratch
from comap_jax.model.tokenizer import Tokenizer

_PIECES = r" ?[^\W\d]+|\d|[^\w\s]"  # As Qwen's tokenizer cuts plain English.


def build(shapes: dict[str, int], folder: Path, is_small: bool) -> Workload:
    """Replies are sampled as in a run: a random model's greedy ones would be too easy to guess."""
    env, model = make_env("household"), folder / "model"
    if not model.exists():
        torch.manual_seed(0)
        config = transformers.Qwen3Config(**shapes, tie_word_embeddings=True)
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            weights = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16")
        weights.save_pretrained(folder / "partial")
        _tokenizer(env).save_pretrained(folder / "partial")
        shutil.move(folder / "partial", model)

    defaults = resolve()
    settings = {"model.name": str(model), "prompt.context_length": defaults.prompt.context_length}
    episodes, updates = (2, 1) if is_small else (defaults.rollout.slots, 8)
    work = preparation.workload(env, settings, folder, episodes, updates)
    work["sampling"] = {key: getattr(defaults.rollout, key) for key in ("temperature", "top_p")}
    return work


def _tokenizer(env: Environment) -> Tokenizer:
    config = resolve({"data.episodes": 200, "data.noise": 0.2})
    texts = stock_phrases(env, config.prompt)
    for episode in expert_demonstrations(config, env):
        texts += (
            episode.initial_observation,
            *(f"{s.action} {s.observation}" for s in episode.steps),
        )
    return scratch.build_tokenizer(texts, (), _PIECES)
