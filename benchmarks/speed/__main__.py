"""Runs each side in turn, and writes `results.json`. `make bench` sets the peers up first."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.speed import summary
from benchmarks.speed.protocol import Workload, cores
from comap_jax import UserError

ROOT = Path(__file__).parents[2]
SIDES = (
    "peers.stepwise",
    "peers.batched",
    "peers.cached",
    "ours.acting",
    "peers.llama_cpp",
    "ours.decoding",
    "peers.tunix_sampler",
    "peak",
    "ours.training",
    "peers.peft_trees",
    "peers.peft_rows",
)
"""Close rivals are neighbours, since a machine's speed drifts."""
ON_REQUEST = ("ours.scaling",)
MALLOC = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
"""Our runs tell glibc to reuse freed memory, so the peers do too."""


def main() -> int:
    args = _parser().parse_args()
    start, output = time.monotonic(), args.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    workload = output / "workload.json"
    with ProcessPoolExecutor(1) as pool:
        work = pool.submit(prepare, args, output).result()
    workload.write_text(json.dumps(work), encoding="utf-8")

    sides: dict[str, summary.Record] = {}
    for side in args.sides:
        sides[side] = run(side, workload, output / f"{side}.json")
        print(f"{side}: {summary.rate(sides[side]['rates']):.4g} a second", flush=True)
        figures = summary.summarise(sides, args.dtype)
        results = {
            "format_version": 1,
            "complete": sides.keys() >= set(SIDES),
            **figures,
            "tokens_per_second": summary.tokens_per_second(sides),
            "setting": {key: getattr(args, key) for key in ("model", "dtype", "random_weights")},
            "machine": {"platform": platform.platform(), "cores": cores()},
            "minutes": (time.monotonic() - start) / 60,
            "sides": {s: {k: v for k, v in r.items() if k != "outputs"} for s, r in sides.items()},
        }
        (output / "results.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")

    differing = [key for key, figure in figures.items() if figure.get("agree") is False]
    for key, figure in figures.items():
        print(f"{key}: {figure['ratio']:.2f}", "OUTPUTS DIFFER" if key in differing else "")
    print(f"All figures: {output / 'results.json'}")
    return 1 if differing else 0


def prepare(args: argparse.Namespace, output: Path) -> Workload:
    """Runs in a process of its own, since a side inherits this one's peak of memory."""
    from benchmarks.speed.preparation import build

    return build(args, output)


def run(side: str, workload: Path, result: Path) -> summary.Record:
    """No side finds a step compiled by an earlier run."""
    python = ROOT / ".venv/tunix/bin/python" if side == "peers.tunix_sampler" else sys.executable
    environment = {**os.environ, **MALLOC, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    modules = ["peers.gguf_file", side] if side == "peers.llama_cpp" else [side]
    for module in modules:
        command = [python, "-m", f"benchmarks.speed.{module}", workload, result]
        subprocess.run(command, cwd=ROOT, env=environment, check=True)
    return json.loads(result.read_bytes())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or a folder")
    add("--random-weights", action="store_true", help="use only the model's shapes and tokenizer")
    add("--dtype", default="float32", choices=("float32", "bfloat16"))
    add("--episodes", default=6, type=int, choices=range(1, 257), metavar="1..256")
    sides = SIDES + ON_REQUEST
    add("--sides", default=SIDES, choices=sides, nargs="+", metavar="SIDE", help=" ".join(sides))
    add("--output", default=Path("runs/bench"), type=Path)
    return parser


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UserError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
