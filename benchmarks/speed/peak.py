"""The machine's peak rate of matrix products, in FLOP/s: the best that XLA or PyTorch reaches."""

import os
from collections.abc import Callable
from typing import Any

from benchmarks.speed.protocol import Result, Workload, serve, timed

SIZES = {"cpu": (1024, 2048, 4096), "cuda": (8192,)}
AT_ONCE = {"cpu": 1, "cuda": 10}
"""Products for each wait, which on a GPU takes as long as a small one."""
_SECONDS = 2.0


def measure(workload: Workload) -> Result:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs room on a GPU too.
    import jax
    import torch

    torch.set_num_threads(workload["threads"])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    best, count = {}, AT_ONCE[device]
    for size in SIZES[device]:
        x = jax.random.normal(jax.random.key(0), (size, size), workload["dtype"])
        y = torch.randn(size, size, dtype=getattr(torch, workload["dtype"]), device=device)
        products = {
            "xla": lambda x=x: jax.block_until_ready([x @ x for _ in range(count)]),
            "torch": lambda y=y: [y @ y for _ in range(count)][-1][0, 0].item(),
        }
        for name, product in products.items():
            best[f"{name}_{size}"] = count * 2 * size**3 / _fastest(product)
    return Result(
        rates=[max(best.values())], outputs=None, warm_up_seconds=0, settings={}, details=best
    )


def _fastest(product: Callable[[], Any]) -> float:
    product()
    seconds: list[float] = []
    while sum(seconds) < _SECONDS:
        seconds.append(timed(product)[1])
    return min(seconds)


if __name__ == "__main__":
    serve(measure)
