"""The key-value cache: one slot for each episode in play."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Int

from comap_jax.inference.cache.blocks import Blocks
from comap_jax.inference.cache.contiguous import Contiguous
from comap_jax.inference.cache.placement import Placement
from comap_jax.model.kernels import gpu
from comap_jax.model.sharding import TENSOR, AnyMesh, per_device, spec
from comap_jax.model.transformer import Attend, InStack, Keys, Queries, Transformer

Layer = Blocks | Contiguous
Cache = list[Layer]
_BY_HEADS = [None, None, TENSOR]  # For stores, queries and keys alike.


def layout(model: Transformer, platform: str, attention: str = "auto") -> type[Layer]:
    """A loop over layers would have to copy a layer's cache out for cuDNN."""
    fused = attention == "auto" and platform == "gpu" and gpu.takes(model) and not model.scan
    return Contiguous if fused else Blocks


def empty(
    model: Transformer, kind: type[Layer], slots: int, length: int, mesh: Mesh | None = None
) -> Cache:
    """On a mesh, each device holds its own heads. Scanned layers share one pair of stores."""
    wanted = shapes(model, kind, slots, length, mesh)
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), wanted)


def shapes(
    model: Transformer, kind: type[Layer], slots: int, length: int, mesh: AnyMesh | None
) -> Cache:
    arch, stack = model.arch, (model.arch.layers,) if model.scan else ()
    where = NamedSharding(mesh, spec(mesh, [None] * len(stack) + _BY_HEADS)) if mesh else None
    stores: list[Any] = [
        jax.ShapeDtypeStruct(stack + shape, model.dtype, sharding=where)
        for shape in kind.shapes(slots, length, arch.kv_heads, arch.head_width)
    ]
    return [kind(*stores)] * (1 if model.scan else arch.layers)


@functools.partial(jax.jit, donate_argnames="cache")
def copy_prefix(
    cache: Cache, source: Int[Array, ""], target: Int[Array, ""], length: Int[Array, ""]
) -> Cache:
    """Gives one slot the first `length` tokens of another, and spoils what it held past them."""
    return [layer.copy_prefix(source, target, length) for layer in cache]


def over_slots(at: Placement) -> Attend:
    """Returns the `attend` that writes each real token into its slot, then reads the slot so far.

    All tokens are written before any is read, so one long prompt can fill several packed rows. What
    lies past a token's position is never read, which is how a branch is dropped.
    """
    locally = per_device(_attend, [_BY_HEADS] * 4 + [[]], _BY_HEADS)

    def attend(q: Queries, k: Keys, v: Keys, cache: Any) -> tuple[Queries, Any]:
        if not isinstance(cache, InStack):
            return locally(q, k, v, cache, at)
        layers, count = cache.cache[0].shape[:2]  # Each layer's slots follow the last one's.
        joined = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), cache.cache)
        out, joined = locally(q, k, v, joined, at._replace(slots=cache.layer * count + at.slots))
        stacked = jax.tree.map(lambda x: x.reshape(layers, count, *x.shape[1:]), joined)
        return out, cache._replace(cache=stacked)

    return attend


@jax.jit
def _attend(q: Queries, k: Keys, v: Keys, layer: Layer, at: Placement) -> tuple[Queries, Layer]:
    queries, keys, values = (x.reshape(-1, *x.shape[2:]) for x in (q, k, v))
    layer = layer.write(keys, values, at)
    return layer.read(queries, at).reshape(q.shape), layer
