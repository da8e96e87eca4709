"""Weights layer by layer, as they are stored, or in one stack, as a loop over layers takes them."""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp

from comap_jax.model.sharding import Tree, constrain_weights
from comap_jax.types import Params

STACK = "layers"
"""The key under which a collection holds all its layers, stacked."""


def stack(collection: Params, layers: int) -> Params:
    rest = dict(collection)
    if "layer_0" in rest:
        each = [rest.pop(f"layer_{i}") for i in range(layers)]
        rest[STACK] = jax.tree.map(lambda *xs: jnp.stack(xs), *each)
    return rest


def unstack(collection: Params, layers: int) -> Params:
    rest = dict(collection)
    if stacked := rest.pop(STACK, None):
        rest |= {f"layer_{i}": jax.tree.map(operator.itemgetter(i), stacked) for i in range(layers)}
    return rest


@jax.jit(static_argnames=("change", "layers"))
def of_adapters(change: Callable[[Params, int], Params], layers: int, tree: Tree) -> Tree:
    """Stacks or unstacks every `lora` collection in a tree, such as an optimiser's moments."""

    def is_role(x: object) -> bool:
        return isinstance(x, dict) and "lora" in x

    def each(x: Params) -> Params:
        return x | {"lora": change(x["lora"], layers)} if is_role(x) else x

    return constrain_weights(jax.tree.map(each, tree, is_leaf=is_role))
