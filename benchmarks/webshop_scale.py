"""Memory and search time on a large WebShop catalogue, which is made up from the small one.

    python -m benchmarks.webshop_scale --data_dir=... --products=100000

It builds the index in one process and plays in another, and projects both to the full catalogue.
Times are CPU times. The cache is kept in a temporary folder, on Linux.
"""

import argparse
import collections
import concurrent.futures
import json
import multiprocessing
import os
import random
import re
import resource
import string
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from comap_jax.envs import bm25
from comap_jax.envs.webshop import actions, cache, files
from comap_jax.envs.webshop.catalogue import MAX_HITS
from comap_jax.envs.webshop.environment import WebShop

FULL = 1_180_000
QUERIES = 200


def synthesise(source: Path, target: Path, count: int) -> None:
    """Copies the real products in turn, with a new word for each that only one of them uses.

    So common words keep their real frequency, and the vocabulary grows in proportion to the
    catalogue. A real one grows more slowly.
    """
    real = list(files.stream(files.require(source, "items_shuffle_1000")))
    annotations = files.read(files.require(source, "items_ins_v2_1000"), dict[str, Any])
    nouns = files.read(files.require(source, "title_nouns"), dict[str, Any])
    fields, word, rng = ("name", "full_description", "small_description"), r"\w+", random.Random(0)
    texts = [json.dumps([product[field] for field in fields]) for product in real]
    users = collections.Counter(w for text in texts for w in set(re.findall(word, text.lower())))

    def marked(match: re.Match[str]) -> str:
        rare = users[match[0].lower()] == 1 and match.string[match.start() - 1] != "\\"
        return f"{match[0]}\0" if rare else match[0]

    templates = [re.sub(word, marked, text) for text in texts]
    copies = {f"B{i:09}": i % len(real) for i in range(count)}
    with (target / "items_shuffle.json").open("w") as file:
        for i, (asin, row) in enumerate(copies.items()):
            text = templates[row].replace("\0", "".join(rng.choices(string.ascii_lowercase, k=3)))
            product = {**real[row], **dict(zip(fields, json.loads(text), strict=True))}
            file.write(("," if i else "[") + json.dumps({**product, "asin": asin}))
        file.write("]")
    for name, table in ("items_ins_v2", annotations), ("title_nouns", nouns):
        entries = {asin: table[real[row]["asin"]] for asin, row in copies.items()}
        (target / f"{name}.json").write_text(json.dumps(entries))


def build(folder: Path) -> dict[str, float]:
    start, before = time.process_time(), peak_gb()
    built = cache.prepared(folder / "items_shuffle.json", folder / "items_ins_v2.json")
    return {
        "build, s": time.process_time() - start,
        "build, GB beyond imports": peak_gb() - before,
        "cache on disk, GB": sum(path.stat().st_size for path in built.iterdir()) / 1e9,
    }


def play(folder: Path) -> dict[str, float]:
    start, before = time.process_time(), peak_gb()
    env = WebShop(folder)
    tasks = env.tasks("train")
    figures = {"goals": len(env.goals), "start, s": time.process_time() - start}
    games = [env.start(task) for task in tasks[:QUERIES]]
    steps = [timed(game.step, actions.search(game.goal.instruction)) for game in games]
    return {**figures, "play, GB beyond imports": peak_gb() - before, **summary("search", steps)}


def rank_at_full_size(folder: Path) -> dict[str, float]:
    """Ranks in copies of the index, stacked to full size: processor caches hold less of that."""
    env = WebShop(folder)
    built = cache.prepared(folder / "items_shuffle.json", folder / "items_ins_v2.json")
    weights = sparse.load_npz(built / cache.WEIGHTS)
    copies = -(-FULL // weights.shape[0])
    stacked = sparse.vstack([weights] * copies, format="csc")
    names = [f"{asin}{copy}" for copy in range(copies) for asin in env.catalogue.asins]

    def rank(query: str) -> None:
        bm25.best(bm25.scores(stacked, env.catalogue.columns(query)), names, MAX_HITS)

    times = [timed(rank, env.goals[i].instruction) for i in range(QUERIES)]
    sizes = {"terms": weights.shape[1], "terms per product": weights.nnz / weights.shape[0]}
    return {**sizes, **summary(f"ranking among {len(names):,}", times)}


def timed(function: Callable[[str], object], argument: str) -> float:
    start = time.process_time()
    function(argument)
    return 1e3 * (time.process_time() - start)


def summary(name: str, times: list[float]) -> dict[str, float]:
    return {f"{name}, median ms": float(np.median(times)), f"{name}, longest ms": max(times)}


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls it in a new process, which has its own peak of memory."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--products", type=int, default=100_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"] = name
        apart(synthesise, args.data_dir, folder := Path(name), args.products)
        print(
            f"imports, GB: {peak_gb():.2f}\n{'':40}{args.products:>15,}{FULL:>15,} (in proportion)"
        )
        for phase in build, play:
            for figure, value in apart(phase, folder).items():
                print(f"{figure:40}{value:15,.2f}{value * FULL / args.products:15,.2f}", flush=True)
        for figure, value in apart(rank_at_full_size, folder).items():
            print(f"{figure:40}{value:15,.2f}")


if __name__ == "__main__":
    main()
