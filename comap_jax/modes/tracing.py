"""Traces a config's real steps from shapes alone, for a mesh whose devices need not exist."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.stages import Traced
from ml_collections import ConfigDict

from comap_jax.data.batches import make_batch
from comap_jax.inference import cache, decoding, engine
from comap_jax.methods.comap.losses import PolicyLoss, WorldModelLoss
from comap_jax.methods.harness import capacity
from comap_jax.model import huggingface, roles, sharding
from comap_jax.model.architecture import Architecture
from comap_jax.model.products import platform
from comap_jax.model.sharding import AnyMesh
from comap_jax.model.transformer import Transformer, Variables
from comap_jax.training import steps
from comap_jax.training.mesh import by_rows
from comap_jax.training.optimizers import make_optimizer
from comap_jax.training.trainer import microbatch_rows


class Weights(NamedTuple):
    """Shapes and shardings."""

    frozen: Variables
    role: Variables


def weights(config: ConfigDict, model: Transformer, mesh: AnyMesh) -> Weights:
    """As they lie on the training mesh."""
    frozen, role = jax.eval_shape(
        lambda: roles.split(_zeros(model.arch, config.model.dtype), config.model.lora_rank, 0)
    )
    return sharding.abstract(mesh, Weights(jax.eval_shape(model.lay_out, frozen), role))


def handed_over(model: Transformer, held: Weights, mesh: AnyMesh) -> Weights:
    return sharding.abstract(mesh, Weights(*(jax.eval_shape(model.lay_out, w) for w in held)))


def optimizer_state(config: ConfigDict, role: Variables, mesh: AnyMesh) -> Any:
    return sharding.abstract(mesh, jax.eval_shape(make_optimizer(config.optimizer).init, role))


def training(
    config: ConfigDict, model: Transformer, held: Weights, mesh: AnyMesh
) -> dict[str, Traced]:
    """The gradients of a round, on full rows, and the update."""
    train, method, (frozen, role) = config.train, config.method, held
    shape = microbatch_rows(train, mesh), train.row_length
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        read = steps.Reader.configured(model, train, platform())

        def gradient(loss: PolicyLoss | WorldModelLoss, teacher: Variables | None) -> Traced:
            batch = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=by_rows(mesh)),
                make_batch([], shape, dict.fromkeys(loss.terms, 1.0)),
            )
            return steps.gradient.trace(read, loss, frozen, role, teacher, batch, np.uint32(0))

        optimizer, state = make_optimizer(config.optimizer), optimizer_state(config, role, mesh)
        world_model_loss = WorldModelLoss(method.hint_weight, method.eta, method.divergence)
        return {
            "policy": gradient(PolicyLoss(method.alpha, method.beta), None),
            "world_model": gradient(world_model_loss, role),
            "update": steps.update.trace(optimizer, role, state, role, 0.0),
        }


def caches(config: ConfigDict, model: Transformer, mesh: AnyMesh) -> cache.Cache:
    """One role's."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return cache.shapes(model, config.rollout.slots, config.prompt.context_length, mesh)


def playing(
    config: ConfigDict, model: Transformer, held: Weights, mesh: AnyMesh
) -> dict[str, Traced]:
    """Prefill and decoding, on full batches."""
    sizes, inputs = capacity(config), (model, held.frozen | held.role, caches(config, model, mesh))
    tokens, rows = np.zeros((sizes.rows, sizes.chunk), np.int32), np.zeros(sizes.rows, np.int32)
    cursors, stops = engine.cursors([], sizes.rows, sizes), np.zeros(2, np.int32)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return {
            "prefill": decoding.prefill.trace(*inputs, tokens, rows, rows),
            "decode": decoding.decode.trace(*inputs, cursors, stops, np.int32(0), sizes.guesses),
        }


def _zeros(arch: Architecture, dtype: str) -> Variables:
    tensors = huggingface.tensors(arch).values()
    flat = {
        t.path: jnp.zeros(t.shape[::-1] if t.path.endswith("kernel") else t.shape, dtype)
        for t in tensors
    }
    return traverse_util.unflatten_dict(flat, sep="/")
