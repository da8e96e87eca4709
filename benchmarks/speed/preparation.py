"""Gathers the weights and the work that all sides are given."""

import argparse
from pathlib import Path
from typing import Any

import transformers

from benchmarks.speed import games, weights
from benchmarks.speed.protocol import Workload, cores
from benchmarks.speed.workload import SETTINGS, Games
from comap_jax.config import method_of, resolve
from comap_jax.data.chat import Chat
from comap_jax.envs import Environment
from comap_jax.model import huggingface
from comap_jax.schema import Config

REPEATS = 2


def build(args: argparse.Namespace, output: Path) -> Workload:
    env = games.open_alfworld()
    name = args.model.replace("/", "--") + ("--random" if args.random_weights else "")
    scratch = output / "weights" / name
    scratch.mkdir(parents=True, exist_ok=True)
    model = (
        weights.random_like(args.model, scratch / "model") if args.random_weights else args.model
    )
    settings = {"model.name": str(model), "model.dtype": args.dtype}
    work = workload(env, settings, scratch, args.episodes, updates=1)
    checkpoint = huggingface.locate(work["model"])
    work["decoding"] = {
        "model": str(weights.as_qwen3(checkpoint, scratch / "qwen3")),
        "prompts": _games(env, checkpoint, resolve(work["config"])).decoding(rows=8, length=64),
        "tokens": 64,
        "repeats": 2 * REPEATS,
    }
    return work


def workload(
    env: Environment, settings: dict[str, Any], scratch: Path, episodes: int, updates: int
) -> Workload:
    """Greedy acting, and training, for the model that `settings` name."""
    config = resolve(keys := SETTINGS | settings)
    checkpoint, roles = huggingface.locate(config.model.name), method_of(config).roles(config)
    recorded, rank = _games(env, checkpoint, config), config.model.lora_rank
    adapters = weights.adapters(checkpoint.arch, roles, rank, scratch / "adapters.safetensors")
    return Workload(
        model=str(checkpoint.folder),
        config=keys,
        sampling={"temperature": 0.0, "top_p": 1.0},
        dtype=config.model.dtype,
        threads=cores(),
        scratch=str(scratch),
        acting=recorded.acting(episodes, REPEATS),
        training={
            "adapters": str(adapters),
            "settings": {
                **{
                    k: getattr(config.model, k) for k in ("lora_rank", "lora_alpha", "lora_dropout")
                },
                **{key: getattr(config.method, key) for key in ("alpha", "beta", "eta")},
            },
            "examples": recorded.training(config.rounds.policy.batch_size),
            "repeats": REPEATS,
            "updates": updates,
        },
    )


def _games(env: Environment, checkpoint: huggingface.Checkpoint, config: Config) -> Games:
    return Games(env, Chat(transformers.AutoTokenizer.from_pretrained(checkpoint.folder)), config)
