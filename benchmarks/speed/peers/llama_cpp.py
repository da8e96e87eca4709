"""Acting with llama.cpp's server: continuous batching, and a cache for each episode and role."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.protocol import Decision, Request, Result, Workload, serve, timed

SERVER = Path(__file__).parents[3] / ".venv/llama/bin/llama-server"
HOST = "127.0.0.1"
CACHE_TYPES = {"float32": "f32", "bfloat16": "bf16"}
# On a CPU, flash attention halves the speed, and guessing from the prompt adds a sixth to it.
TUNED = {
    "flash-attn": "off",
    "spec-type": "ngram-simple",
    "spec-ngram-simple-size-n": 2,
    "spec-ngram-simple-size-m": 4,
}


def model_file(workload: Workload) -> Path:
    """Where `gguf_file` puts the converted model."""
    return Path(workload["scratch"]) / f"model-{workload['dtype']}.gguf"


def measure(workload: Workload) -> Result:
    if not (model := model_file(workload)).exists():
        raise SystemExit(f"{model} is missing: run benchmarks.speed.peers.gguf_file first.")
    steps = workload["acting"]
    requests = [request for step in steps for decision in step for request in decision]
    roles, episodes = sorted({request["role"] for request in requests}), len(steps[0])
    options = _options(workload, requests, slots=len(roles) * episodes)

    with _server(model, options) as port, ThreadPoolExecutor(episodes) as pool:

        def decide(episode: int, decision: Decision) -> list[list[int]]:
            # Slots are batched only if their numbers are consecutive, so a role's are adjacent.
            slots = {role: i * episodes + episode for i, role in enumerate(roles)}
            return [_complete(port, request, slots[request["role"]]) for request in decision]

        def act(step: list[Decision]) -> list[list[list[int]]]:
            return list(pool.map(decide, range(episodes), step))

        (_, warm_up), *repeats = [timed(partial(act, step)) for step in steps]
        version = _call(port, "/props")["build_info"]
    return Result(
        rates=[episodes / seconds for _, seconds in repeats],
        outputs=[ids for ids, _ in repeats],
        warm_up_seconds=warm_up,
        settings={"llama.cpp": version, **options},
    )


def _options(workload: Workload, requests: list[Request], slots: int) -> dict[str, Any]:
    longest = max(len(request["prompt"]) + request["tokens"] for request in requests)
    return {
        "threads": workload["threads"],
        "cache-type-k": CACHE_TYPES[workload["dtype"]],
        "cache-type-v": CACHE_TYPES[workload["dtype"]],
        "parallel": slots,
        "ctx-size": slots * (longest + 1),
        # No slot is ever evicted, and this second cache could hand one role's prompt to another.
        "cache-ram": 0,
        **TUNED,
    }


@contextlib.contextmanager
def _server(model: Path, options: dict[str, Any]) -> Iterator[int]:
    """Yields the port once the weights are loaded. The log lies beside them."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [SERVER, "--offline", "--no-ui", "--model", model, "--host", HOST, "--port", port]
    for name, value in options.items():
        command += [f"--{name}"] if value is True else [f"--{name}", value]
    log = model.with_suffix(".log")
    with (
        log.open("wb") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process,
    ):
        try:
            while not _ready(port):
                if process.poll() is not None:
                    raise RuntimeError(f"llama-server stopped: see {log}.")
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def _ready(port: int) -> bool:
    try:
        return _call(port, "/health")["status"] == "ok"
    except ConnectionError:
        return False


def _complete(port: int, request: Request, slot: int) -> list[int]:
    body = {
        "prompt": request["prompt"],
        "n_predict": request["tokens"],
        "id_slot": slot,
        "cache_prompt": True,
        # The cheapest greedy choice: one pass over the logits, and no other sampler.
        "samplers": ["top_k"],
        "top_k": 1,
        "return_tokens": True,
        "response_fields": ["tokens"],
    }
    ids = _call(port, "/completion", body)["tokens"]
    if len(ids) != request["tokens"]:
        raise RuntimeError(f"llama-server wrote {len(ids)} tokens, not {request['tokens']}.")
    return ids


def _call(port: int, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    # Unlike urllib, http.client never goes through a proxy.
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise ConnectionError(f"llama-server refused {path}: {response.read().decode()}")
        return json.load(response)


if __name__ == "__main__":
    serve(measure)
