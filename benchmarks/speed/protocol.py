"""What every side is given, and what it reports.

Each side is a process of its own: `python -m MODULE WORKLOAD RESULT`. Some have their own
environment too, so this file needs only the standard library.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NotRequired, TypedDict, TypeVar

T = TypeVar("T")


class Request(TypedDict):
    """Exactly `tokens` tokens after `prompt`, whatever stop tokens are among them."""

    role: str
    prompt: list[int]
    tokens: int


Decision = list[Request]
"""Draft, imagine and reflect. Each must be answered before the next is asked."""


class Workload(TypedDict):
    model: str
    """A Hugging Face folder."""
    config: dict[str, Any]
    """The keys in which our side differs from the defaults."""
    sampling: dict[str, float]
    """The `temperature` and `top_p` of acting."""
    dtype: str
    threads: int
    scratch: str
    """A folder for converted weights, which is kept between runs on the same model."""
    acting: list[list[Decision]]
    """By step, then by episode. Step 0 fills the caches, and each later step is one repeat."""
    decoding: NotRequired[dict[str, Any]]
    """`model` (a Qwen3 folder), `prompts` of one length, `tokens` to generate, and `repeats`."""
    training: dict[str, Any]
    """`adapters` (a file), `settings`, each role's `examples`, and `repeats` of some `updates`."""


class Result(TypedDict):
    rates: list[float]
    """For each repeat: decision steps per second, or tokens per second in plain decoding."""
    outputs: Any
    """What the other sides must agree with. In acting: ids by repeat, episode and request."""
    warm_up_seconds: float
    """Compiling, and filling caches: all between loading the weights and the first repeat."""
    settings: dict[str, Any]
    """Versions and options."""
    details: NotRequired[dict[str, Any]]


def generated_per_step(workload: Workload) -> float:
    decisions = [decision for step in workload["acting"][1:] for decision in step]
    return sum(request["tokens"] for each in decisions for request in each) / len(decisions)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def peak_memory_gb() -> float:
    """Of this process or of its server, whichever is larger."""
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(u.ru_maxrss for u in usage) * (1 if sys.platform == "darwin" else 1024) / 1e9


def serve(measure: Callable[[Workload], Result]) -> None:
    """Runs one side."""
    workload, result = map(Path, sys.argv[1:])
    figures = {**measure(json.loads(workload.read_bytes())), "peak_memory_gb": peak_memory_gb()}
    result.write_text(json.dumps(figures), encoding="utf-8")
