"""Checks the kernels and bfloat16, runs a round, and times us beside peers. It needs no network."""

import argparse
import importlib.util
import json
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.speed import summary
from benchmarks.speed.protocol import Workload

SHAPES = {
    "qwen3-4b": {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
    | {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151_936},
    "small": {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    | {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 1024},
}
PROCESSES = {
    "peers": ("speed.peak", "speed.peers.cached", "speed.peers.peft_trees"),
    "ours": (
        "speed.ours.training",
        "speed.ours.acting",
        "gpu_check.one_round",
        "gpu_check.numerics",
    ),
    "vllm": ("speed.peers.vllm_engine",),
}
"""Sides share a process where they can, and so its imports and compiled steps."""
PEAK_SHARE = 0.4


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--size", default="qwen3-4b", choices=SHAPES, help="`small` suits a CPU")
    parser.add_argument("--output", default=Path("runs/gpu_check"), type=Path)
    args, start = parser.parse_args(), time.monotonic()
    output = args.output.resolve()
    (output / "sides").mkdir(parents=True, exist_ok=True)
    for earlier in (output / "sides").iterdir():
        earlier.unlink()
    with ProcessPoolExecutor(1) as pool:
        work = pool.submit(prepare, args.size, output).result()
    (output / "workload.json").write_text(json.dumps(work), encoding="utf-8")

    failed = []
    for name, modules in PROCESSES.items():
        if name != "vllm" or importlib.util.find_spec("vllm"):
            command = [sys.executable, "-m", "benchmarks.gpu_check.sides", output, *modules]
            failed += [name] * bool(subprocess.run(command).returncode)
            results = report(output, args.size, failed, time.monotonic() - start)
    shown = {key: value for key, value in results.items() if key != "sides"}
    print(json.dumps(shown, indent=2), f"All figures: {output / 'results.json'}", sep="\n")
    return 0 if results["passed"] else 1


def prepare(size: str, output: Path) -> Workload:
    """Runs in a process of its own, which then lets go of the GPU."""
    from benchmarks.gpu_check.preparation import build

    return build(SHAPES[size], output / size, is_small=size == "small")


def report(output: Path, size: str, failed: list[str], seconds: float) -> summary.Record:
    files = sorted((output / "sides").iterdir())
    sides = {file.stem.partition(".")[2]: json.loads(file.read_bytes()) for file in files}
    figures = summary.summarise(sides, "bfloat16")
    for key, figure in figures.items():
        figure["target"] = PEAK_SHARE if key == "training_share_of_peak" else None
    results = {
        "format_version": 1,
        "size": size,
        "passed": not failed and all(f.get("agree") is not False for f in figures.values()),
        "failed": failed,
        "minutes": seconds / 60,
        **figures,
        "tokens_per_second": summary.tokens_per_second(sides),
        "peak_memory_gb": {name: side["peak_memory_gb"] for name, side in sides.items()},
        "sides": {s: {k: v for k, v in r.items() if k != "outputs"} for s, r in sides.items()},
    }
    (output / "results.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    return results


if __name__ == "__main__":
    sys.exit(main())
