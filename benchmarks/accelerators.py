"""Compiles a Qwen3 config for H100s, and counts its waste. It needs the `cuda` extra, and no GPU.

Tokens are counted by the real packer and engine, on a noisy expert's play of ALFWorld.
"""

import argparse
import itertools
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from benchmarks.speed import games
from benchmarks.speed.protocol import Decision
from benchmarks.speed.workload import Games
from comap_jax.config import resolve
from comap_jax.core import POLICY, WORLD_MODEL, Generate, Program
from comap_jax.core.harness import capacity
from comap_jax.data.chat import Chat
from comap_jax.data.packing import TrainingSet
from comap_jax.inference import cache, decoding, scheduler
from comap_jax.inference.engine import Engine
from comap_jax.model import huggingface
from comap_jax.model.architecture import Architecture
from comap_jax.model.names import local_folder
from comap_jax.model.tokenizer import load_tokenizer
from comap_jax.model.transformer import Transformer
from comap_jax.modes import plan
from comap_jax.runner import config_files
from comap_jax.schema import Config
from comap_jax.training.trainer import packer

EPISODES = 256
KEPT_GUESSES = 1
"""Assumed of each pass. It sets only how many passes a reply takes."""


def compiled(config: Config, topology: str) -> dict[str, Any]:
    """The loops that remain are over a burst's passes, a pass's guesses and a loss's chunks."""
    found = plan.measure(config, topology)
    decode = found.steps["decode"]
    return {
        "layout": found.title,
        "weight_bytes_of_a_pass_over_weights": decode.weights / found.playing_weights,
        "collectives_in_a_pass": decode.collectives,
        "loops_that_data_ends": {name: step.open_loops for name, step in found.steps.items()},
        "largest_buffer_over_2**31": max(s.largest for s in found.steps.values()) / 2**31,
    }


def real_in_training(config: Config, data: dict[str, TrainingSet], rows: int) -> dict[str, float]:
    """A trunk that is repeated to even out a mesh's rows counts as padding."""
    terms = tuple({e.term for each in data.values() for ep in each for s in ep for e in s})

    def count(episodes: TrainingSet, rows: int) -> np.ndarray:
        mesh = jax.sharding.AbstractMesh((rows,), ("fsdp",))
        updates = packer(config.train, mesh, terms).exact(episodes, config.rounds.policy.batch_size)
        read = [x for u in updates for b in u.batches for x in b[:2] if x.positions.any()]
        return np.sum(
            [((x.positions == 1).sum() + (x.positions > 0).sum(), x.tokens.size) for x in read], 0
        )

    counts = {role: (count(x, 1)[0], count(x, rows)[1]) for role, x in data.items()}
    counts["all"] = tuple(np.sum(list(counts.values()), 0))
    return {role: real / size for role, (real, size) in counts.items()}


def real_in_acting(config: Config, episodes: Sequence[Sequence[Decision]]) -> dict[str, float]:
    """The engine's two compiled steps give way to ones that only count."""
    model, sizes = Transformer(Architecture(1, 1, 1, 1, 1, 1, 2)), capacity(config)
    engine = Engine(model, {POLICY: {}, WORLD_MODEL: {}}, sizes, stop_ids=())
    tokens, keys = np.zeros((2, 2))

    def read(lengths: np.ndarray) -> None:
        """cuDNN is taken to read whole tiles, and none for a slot without queries."""
        tiles = (-(-lengths // cache.contiguous.TILE)).sum()
        keys[:] += lengths.sum(), tiles * cache.contiguous.TILE

    def prefill(*arguments: Any) -> cache.Cache:
        *_, held, chunks, slots, starts, size = arguments
        lengths = (chunks >= 0).sum(1)
        tokens[:] += lengths.sum(), size
        read(np.array([(starts + lengths)[slots == s].max() for s in set(slots[lengths > 0])]))
        return held

    def decode(*arguments: Any) -> tuple[cache.Cache, decoding.Burst]:
        _, _, held, c, _, quorum, *_ = arguments
        room, done = np.minimum(c.budget, decoding.BURST), 0 * c.budget
        while not done.any() or (done < room).sum() > quorum:
            read((c.position + done + 1)[done < room])
            done = np.minimum(done + 1 + KEPT_GUESSES, room)
        none, head = np.zeros((len(done), 0)), np.ones(len(done))
        return held, decoding.Burst(
            c.forced, c.forced, done, done < c.budget, head, none, none, none
        )

    def play(decisions: Sequence[Decision]) -> Program[None]:
        """The draft and the prediction are the recorded ones, which later prompts hold."""
        for draft, imagine, reflect in decisions:
            for request, later in (draft, reflect), (imagine, imagine), (reflect, reflect):
                prompt = tuple(request["prompt"])
                forced = tuple(later["prompt"][len(prompt) :][: request["tokens"]])
                yield Generate(request["role"], prompt, request["tokens"], forced=forced)

    engine._prefill_step, engine._decode_step = prefill, decode
    list(scheduler.run(engine, [scheduler.Job(play(each), 0) for each in episodes]))
    return {"real_in_prefill": tokens[0] / tokens[1], "keys_needed": keys[0] / keys[1]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerators", description=__doc__)
    parser.add_argument("--config", default="alfworld_qwen3_4b")
    parser.add_argument("--model", help="a folder with the model's config.json and tokenizer")
    parser.add_argument("--topologies", nargs="*", default=["H100", "H100:8"])
    args = parser.parse_args()
    config = resolve(config_files.read_config(args.config))
    config = resolve(config, {"model.name": args.model or config.model.name})
    figures = {topology: compiled(config, topology) for topology in args.topologies}

    name, files = config.model.name, list(huggingface.SMALL_FILES)
    tokenizer = load_tokenizer(local_folder(name) or huggingface.download(name, None, files))
    recorded = Games(games.open_alfworld(), Chat(tokenizer), config)
    replays = list(itertools.islice(recorded.replays(), EPISODES))
    data = recorded.examples(replays)
    figures |= {
        "real_in_training_on_one_gpu": real_in_training(config, data, rows=1),
        "real_in_training_on_16_chips": real_in_training(config, data, rows=2),
        **real_in_acting(config, [[recorded.decision(*step) for step in r] for r in replays]),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
