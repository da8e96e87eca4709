"""Acting with the engine. Each role has its own weights and its own cache."""

from collections.abc import Sequence
from functools import partial

import jax

from benchmarks.speed.ours.compilation import compile_seconds, steady
from benchmarks.speed.ours.loading import load
from benchmarks.speed.protocol import Result, Workload, generated_per_step, serve, timed
from comap_jax.core import POLICY, WORLD_MODEL
from comap_jax.core.harness import capacity
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Engine
from comap_jax.inference.requests import Generate, Program
from comap_jax.model import roles
from comap_jax.runner import build
from comap_jax.training.mesh import device_memory, make_mesh, replica_meshes, reshard_for_rollout

Step = Sequence[Sequence[Generate]]
Replies = list[list[int]]


def measure(workload: Workload) -> Result:
    engine, sampling = new_engine(workload), workload["sampling"]
    steps = [
        [
            [Generate(r["role"], tuple(r["prompt"]), r["tokens"], **sampling) for r in d]
            for d in step
        ]
        for step in workload["acting"]
    ]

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
            "tokens_per_decision_step": generated_per_step(workload),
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


def new_engine(workload: Workload) -> Engine:
    """New adapters add zero, so the outputs are the backbone's. It has two stops, as a chat has."""
    config, model, params = load(workload)
    player = build.player(config, model, jax.default_backend(), device_memory(jax.devices()[0]))
    frozen, adapters = roles.split(params, config.model.lora_rank, seed=0)
    mesh = make_mesh(jax.devices()[:1])
    (own,) = meshes = replica_meshes(mesh, model.arch.kv_heads)
    (shared,), (adapters,) = (
        reshard_for_rollout(player, x, mesh, meshes) for x in (frozen, adapters)
    )
    weights = shared | adapters
    sizes = capacity(config, slots=len(workload["acting"][0]))
    return Engine(
        player, dict.fromkeys((POLICY, WORLD_MODEL), weights), sizes, stop_ids=(-1, -1), mesh=own
    )


if __name__ == "__main__":
    serve(measure)
