"""Acting with the engine. Each role has its own weights and its own cache."""

from collections.abc import Sequence
from functools import partial

import jax

from benchmarks.speed.ours.compilation import compile_seconds, steady
from benchmarks.speed.protocol import Decision, Result, Workload, serve, timed
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Generate, Program
from comap_jax.model import huggingface, roles
from comap_jax.model.transformer import Transformer

Step = Sequence[Sequence[Generate]]
Replies = list[list[int]]
CHUNK, GUESSES = 16, 3


def measure(workload: Workload) -> Result:
    steps = [list(map(_requests, step)) for step in workload["acting"]]
    engine = _engine(workload, steps)

    def play(steps: Sequence[Step]) -> tuple[list[float], list[list[Replies]]]:
        """Going back to step 0 drops the later steps from the caches, so none of them is reused."""
        _, *repeats = [steady(partial(act, engine, step)) for step in steps]
        return [len(ids) / seconds for ids, seconds in repeats], [ids for ids, _ in repeats]

    _, warm_up = timed(lambda: [act(engine, step) for step in steps])
    rates, outputs = play(steps)
    kept = [[(a, b, c._replace(min_head=1.0)) for a, b, c in step] for step in steps]
    drafts = [[decision[:1] for decision in step] for step in steps]
    return Result(
        rates=rates,
        outputs=outputs,
        warm_up_seconds=warm_up,
        settings={"jax": jax.__version__, "device": jax.default_backend(), **vars(engine.capacity)},
        details={
            "compile_seconds": compile_seconds(),
            "rates_when_p_ends_the_step": play(kept)[0],
            "react_rates": play(drafts)[0],
        },
    )


def act(engine: Engine, step: Step) -> list[Replies]:
    """Each episode has a slot of its own, which it keeps from step to step."""

    def ask(requests: Sequence[Generate]) -> Program[Replies]:
        replies = []
        for request in requests:
            replies.append(list((yield request).tokens))
        return replies

    jobs = [scheduler.Job(ask(requests), seed=0) for requests in step]
    return [replies for _, replies in sorted(scheduler.run(engine, jobs))]


def _requests(decision: Decision) -> list[Generate]:
    return [Generate(r["role"], tuple(r["prompt"]), r["tokens"]) for r in decision]


def _engine(workload: Workload, steps: list[Step]) -> Engine:
    """New adapters add zero, so the outputs are the backbone's."""
    checkpoint = huggingface.locate(workload["model"])
    params = huggingface.read_params(checkpoint, workload["dtype"])
    frozen, adapters = roles.split(params, workload["training"]["settings"]["lora_rank"], seed=0)
    requests = [request for step in steps for decision in step for request in decision]
    length = max(len(request.prompt) + request.max_tokens for request in requests)
    return Engine(
        Transformer(checkpoint.arch, workload["dtype"]),
        {request.role: frozen | adapters for request in requests},
        Capacity(len(steps[0]), length, len(steps[0]), CHUNK, GUESSES),
        stop_ids=(),
    )


if __name__ == "__main__":
    serve(measure)
