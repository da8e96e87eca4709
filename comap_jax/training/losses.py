"""The parts that objectives are made of: weighted means over the targets of a batch."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from comap_jax.data.batches import Batch, Weights
from comap_jax.data.tokens import Tokens
from comap_jax.model import sharding
from comap_jax.model.sharding import TENSOR
from comap_jax.model.transformer import Hidden, head_logit, logits_from, unembedding
from comap_jax.training.chunks import Each, map_wanted
from comap_jax.types import Params

Scalar = Float[Array, ""]
Logits = Float[Array, "*n vocab"]
PerTarget = Float[Array, "*n"]


@jax.jit
def cross_entropy(scores: Logits, targets: Int[Array, "*n"]) -> PerTarget:
    return optax.softmax_cross_entropy_with_integer_labels(scores, targets)


@jax.jit
def forward_kl(teacher: Logits, student: Logits) -> PerTarget:
    """KL(teacher || student)."""
    log_t, log_s = jax.nn.log_softmax(teacher), jax.nn.log_softmax(student)
    return jnp.sum(jnp.exp(log_t) * (log_t - log_s), axis=-1)


@jax.jit
def reverse_kl(teacher: Logits, student: Logits) -> PerTarget:
    """KL(student || teacher)."""
    return forward_kl(student, teacher)


@jax.jit
def jensen_shannon(teacher: Logits, student: Logits) -> PerTarget:
    mixture = jnp.logaddexp(jax.nn.log_softmax(teacher), jax.nn.log_softmax(student))
    return (forward_kl(teacher, mixture) + forward_kl(student, mixture)) / 2


DIVERGENCES = {"forward_kl": forward_kl, "reverse_kl": reverse_kl, "jensen_shannon": jensen_shannon}


class Choosing(NamedTuple):
    """The loss terms of a choice among a few tokens, each a weighted mean over the targets."""

    nll: Scalar
    policy_gradient: Scalar
    entropy: Scalar


@dataclasses.dataclass(frozen=True)
class ModelOutputs:
    """Outputs of the forward pass on one batch: the student's, and the teacher's if any.

    The hidden states are those that predict each target. Logits are formed from them `chunk`
    targets at a time, and never kept: the vocabulary can be 152,000 wide.
    """

    batch: Batch
    chunk: int
    student: tuple[Params, Hidden]
    teacher: tuple[Params, Hidden] | None = None
    totals: Any = None
    """For a `SequenceLevelLoss`: its sums over all the microbatches of the update."""

    def nll(self, *terms: str) -> dict[str, Scalar]:
        """The mean negative log-likelihood of each term's targets."""
        variables, hidden = self.student
        return self._means(terms, _nll, unembedding(variables), hidden, self.batch.targets)

    def mean(self, term: str, each: Callable[[Logits, Int[Array, "*n"]], PerTarget]) -> Scalar:
        """The mean over a term's targets of any function of their logits and tokens."""
        variables, hidden = self.student

        def of_chunk(table: Array, chunk: tuple[Hidden, Array]) -> PerTarget:
            return each(logits_from(table, chunk[0]), chunk[1])

        return self._means((term,), of_chunk, unembedding(variables), hidden, self.batch.targets)[
            term
        ]

    def logits_of(self, tokens: Tokens) -> Float[Array, "rows targets tokens"]:
        """The logits of a few tokens alone, at every target."""
        variables, hidden = self.student
        return logits_from(unembedding(variables)[np.array(tokens)], hidden)

    def at_temperature(self, temperature: float) -> "ModelOutputs":
        """Divides the student's logits, which are linear in its hidden states."""
        variables, hidden = self.student
        return dataclasses.replace(self, student=(variables, hidden / temperature))

    def log_probs(self, term: str, of_teacher: bool = False) -> Weights:
        """Of each target of the term, and 0 elsewhere."""
        model, wanted = self.teacher if of_teacher else self.student, self.batch.weights[term] != 0
        assert model is not None
        chunks = self._in_chunks(model[1]), self._in_chunks(self.batch.targets)
        table = _gathered(unembedding(model[0]))
        nll = map_wanted(_nll, table, chunks, self._in_chunks(wanted).any((1, 2)))
        return jnp.where(wanted, -nll.swapaxes(0, 1).reshape(wanted.shape), 0)

    def divergence(self, term: str, kind: str) -> Scalar:
        """The mean divergence from the teacher's next-token distributions to the student's."""
        assert self.teacher is not None
        (teacher, taught), (student, hidden) = self.teacher, self.student

        def each(tables: tuple[Array, Array], chunk: tuple[Hidden, Hidden]) -> PerTarget:
            return DIVERGENCES[kind](*map(logits_from, tables, chunk))

        tables = unembedding(teacher), unembedding(student)
        return self._means((term,), each, tables, taught, hidden)[term]

    def bce(self, term: str) -> Scalar:
        """The mean binary cross-entropy of the scalar head."""
        each = optax.sigmoid_binary_cross_entropy(head_logit(*self.student), self.batch.targets)
        return jnp.sum(each * self.batch.weights[term])

    def policy_gradient(self, term: str) -> Scalar:
        """The mean of each target's NLL times its example's value, which may be negative."""
        weights = {term: self.batch.weights[term] * self.values}
        return dataclasses.replace(self, batch=self.batch._replace(weights=weights)).nll(term)[term]

    def squared_error(self, term: str) -> Scalar:
        """The mean squared distance of the scalar head from each example's value."""
        return jnp.sum((head_logit(*self.student) - self.values) ** 2 * self.batch.weights[term])

    def choice(self, term: str, options: Tokens) -> Choosing:
        """Means under a softmax over some tokens alone. A target is an index into `options`."""
        log_probs = jax.nn.log_softmax(self.logits_of(options))
        nll = -jnp.sum(log_probs * jax.nn.one_hot(self.batch.targets, len(options)), axis=-1)
        entropy = -jnp.sum(log_probs * jnp.exp(log_probs), axis=-1)
        weights = self.batch.weights[term]
        return Choosing(*(jnp.sum(x * weights) for x in (nll, nll * self.values, entropy)))

    @property
    def values(self) -> Weights:
        assert self.batch.values is not None
        return self.batch.values

    @property
    def tags(self) -> Weights:
        assert self.batch.tags is not None
        return self.batch.tags

    def _means(
        self, terms: tuple[str, ...], each: Each, tables: Any, *arrays: Array | np.ndarray
    ) -> dict[str, Scalar]:
        weights = self._in_chunks(jnp.stack([self.batch.weights[term] for term in terms], axis=-1))
        tables, chunks = jax.tree.map(_gathered, tables), tuple(map(self._in_chunks, arrays))
        values = map_wanted(each, tables, chunks, weights.any((1, 2, 3)))
        return dict(zip(terms, jnp.sum(values[..., None] * weights, (0, 1, 2)), strict=True))

    def _in_chunks(self, x: Array | np.ndarray) -> Array:
        return jnp.reshape(x, (len(x), -1, self.chunk, *x.shape[2:])).swapaxes(0, 1)


def _nll(table: Array, chunk: tuple[Hidden, Array]) -> PerTarget:
    return cross_entropy(logits_from(table, chunk[0]), chunk[1])


def _gathered(table: Float[Array, "vocab width"]) -> Float[Array, "vocab width"]:
    """Gathers a table along FSDP once, rather than for each chunk."""
    mesh = jax.sharding.get_abstract_mesh()
    return sharding.constrain(table, None if len(table) % sharding.ways(mesh, TENSOR) else TENSOR)


class Objective(Protocol):
    """A method's loss. It must be hashable: each different one compiles its own step."""

    @property
    def terms(self) -> tuple[str, ...]:
        """The names that its examples may have."""

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, dict[str, Scalar]]:
        """Returns the loss, and its terms."""


@runtime_checkable
class SequenceLevelLoss(Objective, Protocol):
    """A loss of sums over whole episodes, which may be too long for one microbatch.

    An update is read twice: for the sums, and then for the gradient. Each `StepExamples` makes one
    sum, and each target is tagged with the place of its sum in the update.
    """

    def sums(self, outputs: ModelOutputs) -> Any:
        """Returns this microbatch's share of `ModelOutputs.totals`."""
