"""What a batch of 64 predictions costs, as a share of 64 single calls. The target is a quarter.

    python -m benchmarks.world_model runs/sokoban_quickstart

The questions are different steps of the run's evaluated episodes. Each timing follows other
questions, which have compiled the steps, so neither side finds its own prompts in the cache.
"""

import argparse
import statistics
import sys
import time

import comap_jax
from comap_jax.data.episodes import read_episodes
from comap_jax.runner import process, stored
from comap_jax.runner.world_model import InteractiveWorldModel
from comap_jax.workdir import Workdir

BATCH, TARGET = 64, 0.25
Question = tuple[tuple[str, ...], str]


def questions(workdir: Workdir, model: InteractiveWorldModel) -> list[Question]:
    """First steps come first, so that a batch shares as little as it can."""
    found = set()
    for file in workdir.path.glob("episodes/*/*.jsonl"):
        for episode in read_episodes(file):
            history: tuple[str, ...] = (episode.initial_observation,)
            for step in episode.steps:
                found.add((history, step.action))
                history += step.action, step.observation
    return sorted((q for q in found if model.can_read(q[1])), key=lambda q: (len(q[0]), q))


def seconds(model: InteractiveWorldModel, asked: list[Question], size: int) -> float:
    start = time.perf_counter()
    for i in range(0, len(asked), size):
        model.predict(*zip(*asked[i : i + size], strict=True))
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Workdir)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    process.prepare(stored.stored_config(args.workdir, {}))
    with comap_jax.load_world_model(args.workdir.path) as model:
        pool, count = questions(args.workdir, model), 2 * (1 + args.repeats)
        if len(pool) < count * BATCH:
            parser.error(f"It needs {count * BATCH} evaluated steps, and the run has {len(pool)}.")
        sets = (pool[i : count * BATCH : count] for i in range(count))
        pairs = [(seconds(model, a, 1), seconds(model, next(sets), BATCH)) for a in sets][1:]
    singles, batch = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{BATCH} single calls: {singles:.3f} s. One batch: {batch:.3f} s.")
    print(f"Ratio: {batch / singles:.3f}, with a target of at most {TARGET}.")
    return int(batch / singles > TARGET)


if __name__ == "__main__":
    sys.exit(main())
