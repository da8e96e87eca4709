"""One backbone, several roles: which weights a role trains, and which it shares."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from comap_jax.model.matmul import on_cpu
from comap_jax.types import Params

_WORTH_TRANSPOSING = range(2**24, 2**31)  # Bytes: past a CPU's cache, and cheap to hold per role.


def split(params: Params, lora_rank: int, seed: int) -> tuple[Params, Params]:
    """Returns the frozen collections that all roles share, and a new role's own, in float32.

    `{**frozen, **role}` are the variables of a `Transformer`. A role is a head and LoRA adapters
    on all seven projections, or, at rank 0, a head and the whole backbone. Experts and their router
    get no adapters: on Qwen3-30B-A3B those would be sixty times as large as all the others.
    """
    head = {"weight": jnp.zeros(params["embedding"].shape[1]), "bias": jnp.zeros(())}
    if not lora_rank:
        return {}, {"params": jax.tree.map(lambda x: x.astype(jnp.float32), params), "head": head}

    rng = np.random.default_rng(seed)
    adapters = {}
    for (*module, name), kernel in sorted(traverse_util.flatten_dict(params).items()):
        if name == "kernel":
            inputs, outputs = kernel.shape
            a = rng.uniform(-1, 1, (inputs, lora_rank)) * inputs**-0.5
            adapters[*module, "a"] = jnp.asarray(a, jnp.float32)
            adapters[*module, "b"] = jnp.zeros((lora_rank, outputs))
    return {"params": params}, {"lora": traverse_util.unflatten_dict(adapters), "head": head}


def for_decoding(variables: Params, lora_scale: float = 1.0) -> Params:
    """On a CPU, returns a copy that decodes about twice as fast.

    Each matrix is transposed, and in float32 its adapter is added to it. In bfloat16 that would
    round most of the adapter away.
    """
    flat = traverse_util.flatten_dict(variables)
    kernels = {path[1:-1]: x for path, x in flat.items() if path[-1] == "kernel"}
    if not on_cpu() or sum(x.nbytes for x in kernels.values()) not in _WORTH_TRANSPOSING:
        return variables
    for module, kernel in kernels.items():
        del flat["params", *module, "kernel"]
        if kernel.dtype == jnp.float32 and ("lora", *module, "a") in flat:
            kernel += (
                lora_scale * flat.pop(("lora", *module, "a")) @ flat.pop(("lora", *module, "b"))
            )
        flat["params", *module, "rows"] = kernel.T
    return traverse_util.unflatten_dict(flat)
