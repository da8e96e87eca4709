"""Qwen3, its mixture of experts, Qwen2 and Llama as one Flax module.

Its variables come in three collections: `params` (the backbone), `lora` (adapters, optional) and
`head` (one scalar per token, optional). A role owns the collections that it trains and shares
the rest. Which tokens see which is up to the caller's `attend`, so one module serves both token
trees and cached decoding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from comap_jax.model import sharding
from comap_jax.model.architecture import Architecture
from comap_jax.model.dropout import dropout
from comap_jax.model.experts import Experts
from comap_jax.model.matmul import dot, dot_kernel, dot_rows, widening_dot_rows
from comap_jax.model.stacking import STACK, stack, unstack
from comap_jax.types import Params

Queries = Float[Array, "rows tokens heads head_width"]
Keys = Float[Array, "rows tokens kv_heads head_width"]
Hidden = Float[Array, "rows tokens width"]
Rotation = Float[Array, "2 rows tokens 1 half_head_width"]
Attend = Callable[[Queries, Keys, Keys, Any], tuple[Queries, Any]]
"""Maps queries, keys, values and one layer's cache to the attention output and the new cache."""
PRODUCT = "product"
"""Names the results that take a matrix product to compute again."""


class InStack(NamedTuple):
    """What `attend` gets as a cache when layers are scanned: that of all layers, and its index."""

    cache: Any
    layer: Int[Array, ""]


def rotation(arch: Architecture, positions: Int[Array, "rows tokens"]) -> Rotation:
    """Returns the cosine and sine of each position's rotary angles."""
    exponents = np.arange(0, arch.head_width, 2, dtype=np.float32) / arch.head_width
    frequencies = 1 / arch.rope_theta**exponents
    if scaling := arch.rope_scaling:
        turns = scaling.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = np.interp(turns, [scaling.low_freq_factor, scaling.high_freq_factor], [0, 1])
        frequencies = frequencies * (kept + (1 - kept) / scaling.factor)
    angles = positions[..., None, None] * frequencies.astype(np.float32)
    # Without the barrier XLA computes them again for every head of every layer.
    return jax.lax.optimization_barrier(jnp.stack([jnp.cos(angles), jnp.sin(angles)]))


def rotate(x: Queries, by: Rotation) -> Queries:
    cos, sin = by
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x.dtype)


class RMSNorm(nn.Module):
    """Computed in float32, whatever the activations' type."""

    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        y = x.astype(jnp.float32)
        y *= jax.lax.rsqrt(jnp.mean(y * y, axis=-1, keepdims=True) + self.epsilon)
        return (y * scale).astype(x.dtype)


class Projection(nn.Module):
    """A matrix, plus its low-rank adapter if the `lora` collection holds one.

    The matrix is `kernel`, or else its transpose, `rows`: see `roles.for_decoding`.
    """

    features: int
    lora_scale: float
    lora_dropout: float
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        if self.has_variable("params", "rows"):
            y = dot_rows(x, self.get_variable("params", "rows").astype(x.dtype))
        else:
            init = nn.initializers.variance_scaling(1 / 3, "fan_in", "normal")
            kernel = self.param("kernel", init, (x.shape[-1], self.features))
            y = dot_kernel(x, kernel.astype(x.dtype))
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        if self.has_variable("lora", "a"):
            a, b = (jnp.asarray(self.get_variable("lora", name), x.dtype) for name in "ab")
            if self.lora_dropout and self.has_rng("dropout"):
                x = dropout(x, self.make_rng("dropout"), self.lora_dropout)
            y += dot_kernel(checkpoint_name(dot_kernel(x, a), PRODUCT) * self.lora_scale, b)
        return checkpoint_name(y, PRODUCT)


class Block(nn.Module):
    """Grouped-query attention, then a gated MLP or a mixture of them."""

    arch: Architecture
    attend: Attend
    lora_scale: float
    lora_dropout: float

    @nn.compact
    def __call__(self, x: Hidden, angles: Rotation, cache: Any) -> tuple[Hidden, Any]:
        arch = self.arch

        def norm(name: str, y: Array) -> Array:
            return RMSNorm(arch.norm_epsilon, name=name)(y)

        def project(name: str, y: Array, features: int) -> Array:
            use_bias = arch.qkv_bias and name in ("q", "k", "v")
            y = Projection(features, self.lora_scale, self.lora_dropout, use_bias, name=name)(y)
            return sharding.constrain(y, sharding.ROWS, None, sharding.output_axis(name))

        h = norm("attention_norm", x)
        q, k, v = (
            project(name, h, heads * arch.head_width).reshape(*h.shape[:-1], heads, -1)
            for name, heads in (("q", arch.heads), ("k", arch.kv_heads), ("v", arch.kv_heads))
        )
        if arch.qk_norm:
            q, k = norm("q_norm", q), norm("k_norm", k)
        h, cache = self.attend(rotate(q, angles), rotate(k, angles), v, cache)
        x += project("o", h.reshape(*x.shape[:-1], -1), arch.width)

        h = norm("mlp_norm", x)
        if arch.mixture:
            return x + Experts(arch.mixture, arch.mlp_width, name="experts")(h), cache
        h = nn.silu(project("gate", h, arch.mlp_width)) * project("up", h, arch.mlp_width)
        return x + project("down", h, arch.width), cache


class Transformer(nn.Module):
    """The backbone. `dtype` is that of the activations; `remat` recomputes blocks for gradients,
    and with `keep_products` only their cheap, elementwise parts.

    With `scan`, one block is compiled and run in a loop, so a deep model compiles many times
    sooner. Weights are stored layer by layer either way.
    """

    arch: Architecture
    dtype: str = "float32"
    lora_scale: float = 1.0
    lora_dropout: float = 0.0
    remat: bool = False
    scan: bool = False
    keep_products: bool = False

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "rows tokens"],
        positions: Int[Array, "rows tokens"],
        attend: Attend,
        cache: list[Any] | None = None,
    ) -> tuple[Hidden, list[Any]]:
        """Returns the final hidden states, and each layer's cache as `attend` left it."""
        arch = self.arch
        table = (arch.vocab_size, arch.width)
        init = nn.initializers.normal(arch.width**-0.5)
        x = self.param("embedding", init, table)[tokens].astype(self.dtype)
        if not arch.tied_embeddings:
            self.param("unembedding", init, table)

        x, angles = sharding.constrain(x, sharding.ROWS), rotation(arch, positions)
        policy = _is_product if self.keep_products else None
        block = nn.remat(Block, policy=policy) if self.remat else Block
        settings = arch, attend, self.lora_scale, self.lora_dropout
        cache = list(cache or [None] * arch.layers)
        if self.has_variable("params", STACK):
            x, cache[0] = self._in_a_loop(block(*settings, parent=None), x, angles, cache[0])
        else:
            for i in range(arch.layers):
                x, cache[i] = block(*settings, name=f"layer_{i}")(x, angles, cache[i])
        return RMSNorm(arch.norm_epsilon, name="final_norm")(x), cache

    @nn.nowrap
    def _in_a_loop(
        self, block: nn.Module, x: Hidden, angles: Rotation, cache: Any
    ) -> tuple[Hidden, Any]:
        stacks = {name: v[STACK] for name, v in self.variables.items() if STACK in v}
        keys = {"dropout": self.make_rng("dropout")} if self.has_rng("dropout") else {}

        def layer(carry: tuple[Hidden, Any], xs: tuple[Array, Params]) -> tuple[Any, None]:
            (x, cache), (i, variables) = carry, xs
            rngs = {name: jax.random.fold_in(key, i) for name, key in keys.items()}
            x, (cache, _) = block.apply(variables, x, angles, InStack(cache, i), rngs=rngs)
            return (x, cache), None

        return jax.lax.scan(layer, (x, cache), (jnp.arange(self.arch.layers), stacks))[0]

    @nn.nowrap
    def run(self, variables: Params, *args: Any, **options: Any) -> tuple[Hidden, list[Any]]:
        """`apply`, with the type that it has here."""
        variables = self.lay_out(variables) if self.scan else variables
        return cast(tuple[Hidden, list[Any]], self.apply(variables, *args, **options))

    @nn.nowrap
    def lay_out(self, variables: Params) -> Params:
        """Returns weights as they are used: matrices in `dtype`, and layers stacked if `scan`."""

        def collection(weights: Params) -> Params:
            if STACK in weights and self.scan:
                return weights
            weights = jax.tree.map(lambda x: x.astype(self.dtype) if x.ndim > 1 else x, weights)
            return (stack if self.scan else unstack)(weights, self.arch.layers)

        return sharding.constrain_weights({k: collection(v) for k, v in variables.items()})


def _is_product(primitive: Any, *_: Any, name: str | None = None, **__: Any) -> bool:
    """cuDNN's attention keeps results of its own for its gradient, which no name can reach."""
    return name == PRODUCT or primitive.name.startswith("dot_product_attention_fwd")


def unembedding(variables: Params) -> Float[Array, "vocab width"]:
    params = variables["params"]
    return params.get("unembedding", params["embedding"])


def logits(variables: Params, hidden: Float[Array, "*n width"]) -> Float[Array, "*n vocab"]:
    """The action head: next-token logits, in float32."""
    return logits_from(unembedding(variables), hidden)


def logits_from(
    table: Float[Array, "vocab width"], hidden: Float[Array, "*n width"]
) -> Float[Array, "*n vocab"]:
    product = dot_rows if hidden.dtype == jnp.float32 else widening_dot_rows
    return product(hidden, table.astype(hidden.dtype))


def head_logit(variables: Params, hidden: Float[Array, "*n width"]) -> Float[Array, "*n"]:
    """The scalar head: a linear function of the hidden state, in float32."""
    head = variables["head"]
    return dot("...d,d->...", hidden.astype(jnp.float32), head["weight"]) + head["bias"]
