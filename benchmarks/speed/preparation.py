"""Gathers the weights and the work that all sides are given."""

import argparse
from pathlib import Path

import transformers

from benchmarks.speed import games, weights
from benchmarks.speed.protocol import Workload
from benchmarks.speed.workload import CONFIG, Games
from comap_jax.config import method_of
from comap_jax.data.chat import Chat
from comap_jax.model import huggingface

REPEATS = 2


def build(args: argparse.Namespace, output: Path, threads: int) -> Workload:
    env = games.open_alfworld()
    name = args.model.replace("/", "--") + ("--random" if args.random_weights else "")
    scratch = output / "weights" / name
    scratch.mkdir(parents=True, exist_ok=True)
    model = (
        weights.random_like(args.model, scratch / "model") if args.random_weights else args.model
    )
    checkpoint = huggingface.locate(str(model))
    recorded = Games(env, Chat(transformers.AutoTokenizer.from_pretrained(checkpoint.folder)))
    rank, method = CONFIG.model.lora_rank, CONFIG.method
    roles = method_of(CONFIG).roles(CONFIG)
    adapters = weights.adapters(checkpoint.arch, roles, rank, scratch / "adapters.safetensors")
    return Workload(
        model=str(checkpoint.folder),
        dtype=args.dtype,
        threads=threads,
        scratch=str(scratch),
        acting=recorded.acting(args.episodes, REPEATS),
        decoding={
            "model": str(weights.as_qwen3(checkpoint, scratch / "qwen3")),
            "prompts": recorded.decoding(rows=8, length=64),
            "tokens": 64,
            "repeats": 2 * REPEATS,
        },
        training={
            "adapters": str(adapters),
            "settings": {
                "lora_rank": rank,
                "lora_alpha": CONFIG.model.lora_alpha,
                "remat": args.remat,
                **{key: getattr(method, key) for key in ("alpha", "beta", "eta")},
            },
            "examples": recorded.training(CONFIG.rounds.policy.batch_size),
            "repeats": REPEATS,
        },
    )
