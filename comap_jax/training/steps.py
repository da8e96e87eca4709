"""The compiled steps of training. They run on the mesh that `jax.set_mesh` names."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from comap_jax.data.batches import Batch, Rows
from comap_jax.model import kernels
from comap_jax.model.attention import TreeAttention, over_trees, tree_attention
from comap_jax.model.matmul import COMPILER_OPTIONS
from comap_jax.model.sharding import constrain_weights
from comap_jax.model.transformer import Hidden, Transformer
from comap_jax.schema import TrainConfig
from comap_jax.training.losses import ModelOutputs, Objective, Scalar, SequenceLevelLoss
from comap_jax.types import Params


@dataclasses.dataclass(frozen=True)
class Forward:
    """Runs a model over the rows of a batch."""

    model: Transformer
    block: int
    loss_chunk: int
    attention: TreeAttention = tree_attention

    @classmethod
    def configured(cls, model: Transformer, train: TrainConfig, platform: str) -> "Forward":
        """Takes the config's `train` section."""
        kernel = kernels.for_trees(model, platform, train.attention, train.block)
        return cls(model, train.block, train.loss_chunk, kernel)

    def __call__(
        self,
        batch: Batch,
        student: Params,
        teacher: Params | None = None,
        dropout: jax.Array | None = None,
    ) -> ModelOutputs:
        taught = None
        if teacher is not None:
            taught = jax.lax.stop_gradient((teacher, self._hidden(teacher, batch.teacher)))
        hidden = self._hidden(student, batch.student, dropout)
        return ModelOutputs(batch, self.loss_chunk, (student, hidden), taught)

    def _hidden(self, variables: Params, rows: Rows, dropout: jax.Array | None = None) -> Hidden:
        attend = over_trees(jnp.asarray(rows.ends), self.block, self.attention)
        rngs = {} if dropout is None else {"dropout": dropout}
        hidden, _ = self.model.run(variables, rows.tokens, rows.positions, attend, rngs=rngs)
        return jax.vmap(lambda row, sources: row[sources])(hidden, rows.sources)


@functools.partial(
    jax.jit, static_argnames=("read", "objective"), compiler_options=COMPILER_OPTIONS
)
def gradient(
    read: Forward,
    objective: Objective,
    frozen: Params,
    weights: Params,
    teacher: Params | None,
    batch: Batch,
    seed: jax.Array | None,
    totals: Any = None,
) -> tuple[Params, dict[str, Scalar]]:
    """Returns one microbatch's share of the gradient, and of the loss and its terms.

    Without a `seed` there is no dropout.
    """
    teacher = None if teacher is None else {**frozen, **teacher}
    dropout = None if seed is None else jax.random.key(seed)

    def loss(weights: Params) -> tuple[Scalar, dict[str, Scalar]]:
        outputs = read(batch, {**frozen, **weights}, teacher, dropout)
        value, terms = objective(dataclasses.replace(outputs, totals=totals))
        return value, {"loss": value, **terms}

    gradients, terms = jax.grad(loss, has_aux=True)(weights)
    return constrain_weights(gradients), terms


@functools.partial(jax.jit, static_argnames=("read", "objective"))
def sums(
    read: Forward,
    objective: SequenceLevelLoss,
    frozen: Params,
    weights: Params,
    teacher: Params | None,
    batch: Batch,
) -> Any:
    teacher = None if teacher is None else {**frozen, **teacher}
    return objective.sums(read(batch, {**frozen, **weights}, teacher))


@functools.partial(jax.jit, static_argnames="optimizer")
def begin(optimizer: optax.GradientTransformation, weights: Params) -> optax.OptState:
    return constrain_weights(optimizer.init(weights))


@functools.partial(jax.jit, donate_argnames="total")
def add(total: Params, share: Params) -> Params:
    return jax.tree.map(jnp.add, total, share)


@functools.partial(jax.jit, static_argnames="optimizer", donate_argnames=("weights", "state"))
def update(
    optimizer: optax.GradientTransformation,
    weights: Params,
    state: optax.OptState,
    gradients: Params,
    learning_rate: Scalar,
) -> tuple[Params, optax.OptState, Scalar]:
    """Returns the new weights, the optimiser's new state and the gradient's norm."""
    updates, state = optimizer.update(gradients, state, weights)
    weights = optax.tree.add_scale(weights, learning_rate, updates)
    return *constrain_weights((weights, state)), optax.tree.norm(gradients)


@functools.partial(jax.jit, static_argnames="read")
def nll(read: Forward, variables: Params, batch: Batch) -> Scalar:
    """Returns one microbatch's share of the mean NLL of a batch that has a single term."""
    (term,) = batch.weights
    return read(batch, variables).nll(term)[term]
