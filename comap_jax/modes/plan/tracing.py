"""Traces a config's real steps from shapes alone, for a mesh whose devices need not exist."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.stages import Traced

from comap_jax.config import method_of
from comap_jax.core.backends import ServerBackend
from comap_jax.core.harness import Harness, capacity
from comap_jax.data.batches import make_batch
from comap_jax.envs import make_env
from comap_jax.inference import cache, decoding, engine
from comap_jax.model import huggingface, roles, sharding, stacking
from comap_jax.model.architecture import Architecture
from comap_jax.model.matmul import platform
from comap_jax.model.sharding import AnyMesh
from comap_jax.model.transformer import Transformer
from comap_jax.schema import Config
from comap_jax.training import steps
from comap_jax.training.losses import Objective, SequenceLevelLoss
from comap_jax.training.mesh import by_rows
from comap_jax.training.optimizers import make_optimizer
from comap_jax.training.trainer import microbatch_rows
from comap_jax.types import Params


class Weights(NamedTuple):
    """Shapes and shardings."""

    frozen: Params
    role: Params


def weights(config: Config, model: Transformer, mesh: AnyMesh) -> Weights:
    """As they lie on the training mesh."""
    frozen, role = jax.eval_shape(
        lambda: roles.split(_zeros(model.arch, config.model.dtype), config.model.lora_rank, 0)
    )
    return sharding.abstract(mesh, Weights(jax.eval_shape(model.lay_out, frozen), role))


def handed_over(model: Transformer, held: Weights, mesh: AnyMesh) -> Weights:
    return sharding.abstract(mesh, Weights(*(jax.eval_shape(model.lay_out, w) for w in held)))


def optimizer_state(config: Config, role: Params, mesh: AnyMesh) -> Any:
    return sharding.abstract(mesh, jax.eval_shape(make_optimizer(config.optimizer).init, role))


def training(config: Config, model: Transformer, held: Weights, mesh: AnyMesh) -> dict[str, Traced]:
    """The gradient of each trained role's loss, on full rows, and the update."""
    (frozen, role), shape = held, (microbatch_rows(config.train, mesh), config.train.row_length)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        if model.scan:
            stacked = stacking.of_adapters.eval_shape(stacking.stack, model.arch.layers, role)
            role = sharding.abstract(mesh, stacked)
        forward = steps.Forward.configured(model, config.train, platform())

        def gradient(loss: Objective, has_teacher: bool) -> Traced:
            batch = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=by_rows(mesh)),
                make_batch([], shape, dict.fromkeys(loss.terms, 1.0)),
            )
            inputs = forward, loss, frozen, role, role if has_teacher else None, batch
            totals = steps.sums.eval_shape(*inputs) if isinstance(loss, SequenceLevelLoss) else None
            seed = np.uint32(0) if getattr(loss, "dropout", True) else None
            return steps.gradient.trace(*inputs, seed, totals)

        optimizer, state = make_optimizer(config.optimizer), optimizer_state(config, role, mesh)
        traced = {name: gradient(*loss) for name, loss in method_of(config).losses(config).items()}
        return traced | {"update": steps.update.trace(optimizer, role, state, role, 0.0)}


def engine_capacity(config: Config) -> engine.Capacity:
    """The method says how far it widens the context, in the tokens of a stand-in tokenizer."""
    harness = Harness(config, make_env("household"), ServerBackend(config.model))
    return capacity(config, extra_context=method_of(config)(harness).harness.extra_context)


def caches(sizes: engine.Capacity, model: Transformer, mesh: AnyMesh) -> cache.Cache:
    """One role's."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return cache.shapes(
            model, cache.layout(model, platform(), sizes.attention), sizes.slots, sizes.length, mesh
        )


def playing(
    sizes: engine.Capacity, model: Transformer, held: Weights, mesh: AnyMesh
) -> dict[str, Traced]:
    """Prefill and decoding, on full batches."""
    inputs = model, held.frozen | held.role, caches(sizes, model, mesh)
    tokens = np.zeros((sizes.rows * sizes.chunk // sizes.lanes, sizes.lanes), np.int32)
    rows = np.zeros(len(tokens), np.int32)
    cursors, stops = engine.cursors([], sizes.rows, sizes), np.zeros(2, np.int32)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        prefill, decode = decoding.steps(platform())
        return {
            "prefill": prefill.trace(*inputs, tokens, rows, rows, tokens.size),
            "decode": decode.trace(*inputs, cursors, stops, np.int32(0), sizes.guesses),
        }


def _zeros(arch: Architecture, dtype: str) -> Params:
    flat = {path: jnp.zeros(x, dtype) for path, x in huggingface.param_shapes(arch).items()}
    return traverse_util.unflatten_dict(flat, sep="/")
