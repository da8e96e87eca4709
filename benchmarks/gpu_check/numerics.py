"""Holds each kernel, and then the whole model in bfloat16, against plain JAX in float32."""

import dataclasses

import jax
import numpy as np
import optax

from benchmarks.speed.ours.acting import new_engine
from benchmarks.speed.ours.loading import load
from benchmarks.speed.protocol import Result, Workload
from comap_jax.core import POLICY, Example, Generate, NllLoss, Program
from comap_jax.data.packing import Packer
from comap_jax.inference import cache, scheduler
from comap_jax.inference.cache import contiguous
from comap_jax.model import kernels, roles
from comap_jax.training import steps

LIMITS = {"loss": 0.01, "gradient": 0.1, "decoding": 0.15}
"""Relative errors; decoding's is over the spread of log-probabilities. Kernels have their own."""
_ROW, _REPLY = 1024, 32


def measure(workload: Workload) -> Result:
    """A reply is scored twice: token by token through the cache, and in one row as in training."""
    (config, model, params), platform = load(workload), jax.default_backend()
    fast = steps.Forward.configured(
        dataclasses.replace(model, lora_dropout=0.0), config.train, platform
    )
    exact = steps.Forward(fast.model.clone(dtype="float32"), fast.block, fast.loss_chunk)
    errors = {
        "tree_kernel": kernels.check_trees(fast.attention, model.arch, model.dtype, fast.block)
    }
    if cache.layout(model.clone(scan=False), platform) is cache.Contiguous:
        errors["cache_kernel"] = contiguous.check(model.arch)

    text = tuple(workload["acting"][0][-1][0]["prompt"][-_ROW:])
    prompt, reply, loss = text[:-_REPLY], text[-_REPLY:], NllLoss()

    def score() -> Program[tuple[float, ...]]:
        scored = yield Generate(POLICY, prompt, _REPLY, forced=reply)
        return scored.log_probs

    ((_, decoded),) = scheduler.run(new_engine(workload), [scheduler.Job(score(), 0)])
    example = Example(loss.terms[0], prompt, (), reply)
    (batch,) = next(Packer(1, _ROW, loss.terms).exact([[[example]]], 1)).batches
    frozen, weights = roles.split(params, config.model.lora_rank, 0)
    (found, terms), (expected, true) = (
        steps.gradient(read, loss, frozen, weights, None, batch, None) for read in (fast, exact)
    )
    norm = jax.jit(lambda a, b: optax.tree.norm(optax.tree.sub(a, b)) / optax.tree.norm(b))
    read_whole = jax.jit(lambda variables: exact(batch, variables).log_probs(example.term))
    whole = np.asarray(read_whole(frozen | weights))[0, :_REPLY]
    errors |= {
        "loss": abs(float(terms["loss"] / true["loss"]) - 1),
        "gradient": float(norm(found, expected)),
        "decoding": float(np.sqrt(np.mean((decoded - whole) ** 2)) / whole.std()),
    }
    if not all(errors[name] <= limit for name, limit in LIMITS.items()):
        raise ArithmeticError(f"bfloat16 is off by {errors}, and the limits are {LIMITS}.")
    settings = {"device": platform, "kind": jax.devices()[0].device_kind}
    return Result(rates=[], outputs=None, warm_up_seconds=0, settings=settings, details=errors)
