"""One backbone, several roles: which weights a role trains, and which it shares."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from comap_jax.model.transformer import Variables


def split(params: Variables, lora_rank: int, seed: int) -> tuple[Variables, Variables]:
    """Returns the frozen collections that all roles share, and a new role's own, in float32.

    `{**frozen, **role}` are the variables of a `Transformer`. A role is a head and LoRA adapters
    on all seven projections, or, at rank 0, a head and the whole backbone.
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
