"""Runs some sides in one process: `python -m benchmarks.gpu_check.sides FOLDER MODULE...`."""

import gc
import importlib
import json
import sys
import traceback
from pathlib import Path

from benchmarks.speed.protocol import peak_memory_gb, timed


def main(folder: Path, modules: list[str]) -> int:
    """One side's fault does not cost the others' figures."""
    workload, status = json.loads((folder / "workload.json").read_bytes()), 0
    for name in modules:
        try:
            module = importlib.import_module(f"benchmarks.{name}")
            result, seconds = timed(lambda module=module: module.measure(workload))
        except Exception:
            traceback.print_exc()
            status = 1
            continue
        result |= {"seconds": seconds, "peak_memory_gb": _peak_gb(result["settings"].get("device"))}
        (folder / "sides" / f"{name}.json").write_text(json.dumps(result), encoding="utf-8")
        print(f"{name}: {seconds:.0f} s", flush=True)
        gc.collect()
    return status


def _peak_gb(device: str | None) -> float:
    """PyTorch's count starts afresh for each side. JAX's cannot, so its sides go smallest first."""
    if device == "gpu":
        return sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"] / 1e9
    if device == "cuda":
        cuda = sys.modules["torch"].cuda
        peak = cuda.max_memory_allocated()
        gc.collect()
        cuda.reset_peak_memory_stats()
        return peak / 1e9
    return peak_memory_gb()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
