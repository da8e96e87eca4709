"""Fits one role's weights to a training set."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from comap_jax.data.batches import Batch
from comap_jax.data.packing import Packer, TrainingSet, Update
from comap_jax.data.tasks import seed_of
from comap_jax.data.trees import Example
from comap_jax.errors import Stopped, UserError
from comap_jax.model import attention, kernels, sharding, stacking
from comap_jax.model.sharding import Tree
from comap_jax.model.transformer import Transformer
from comap_jax.schema import Config, FitConfig, TrainConfig
from comap_jax.training import steps, stopping
from comap_jax.training.ema import ema
from comap_jax.training.losses import Objective, Scalar, SequenceLevelLoss
from comap_jax.training.mesh import split_rows
from comap_jax.training.optimizers import make_optimizer, schedule
from comap_jax.training.snapshots import PhaseCheckpointer, TrainProgress, TrainState
from comap_jax.types import Params

_REPORTS = 50  # Per phase.
_LEAST_STEP = 512


class Trainer:
    """Trains any role over one frozen backbone, on a mesh. All hosts call it in step."""

    def __init__(self, model: Transformer, frozen: Params, mesh: Mesh, config: Config) -> None:
        self._config, self.mesh = config, mesh
        self._frozen = sharding.place(mesh, frozen)
        self._read = steps.Forward.configured(model, config.train, mesh.devices.flat[0].platform)
        if (kernel := self._read.attention) is not attention.tree_attention:
            rows = min(config.train.rows, 2)
            kernels.check_trees(kernel, model.arch, model.dtype, config.train.block, rows)
        self._optimizer = make_optimizer(config.optimizer)

    def fit(
        self,
        weights: Params,
        data: TrainingSet,
        objective: Objective,
        settings: FitConfig,
        seed: int,
        report: Callable[[dict[str, float]], None],
        teacher: Params | None = None,
        decay: float = 1.0,
        checkpointer: PhaseCheckpointer | None = None,
    ) -> tuple[Params, Params | None]:
        """Returns new weights, and the teacher that has followed them by an EMA of `decay`.

        `settings` holds the phase's `epochs`, `batch_size` and `learning_rate`. The optimiser and
        its schedule start afresh, unless there is a snapshot: then the phase goes on from it, and
        its earlier reports are made again. With a `decay` of 1 the teacher is a fixed reference,
        and an objective that has `dropout = False` is read without any.
        """
        train_state, at = self._begin(weights, teacher, checkpointer)
        for row in at.reported:
            report(row)
        total = settings.epochs * sum(map(len, data))
        updates = () if at.finished else self._updates(data, objective, settings, seed)

        for batches, size, tokens in itertools.islice(updates, at.step, None):
            signal, due = stopping.agree(checkpointer is not None and checkpointer.due())
            if checkpointer and (signal or due):
                _save(checkpointer, self._relaid(stacking.unstack, train_state), at)
            if signal:
                raise Stopped(signal)

            at.step += 1
            progress = (at.decision_steps + size / 2) / total
            rate = settings.learning_rate * schedule(self._config.optimizer, progress)
            seeds = [seed_of(seed, at.step, i) for i in range(len(batches))]
            train_state, figures = self._update(train_state, objective, batches, seeds, rate, decay)
            at.unreported.append((figures, size))
            at.decision_steps, at.tokens = at.decision_steps + size, at.tokens + tokens

            done, interval = at.decision_steps, total / _REPORTS
            if round(done) >= total or at.next_report <= done <= total - interval:
                row = {"step": at.step, **_means(at.unreported), "learning_rate": rate}
                at.reported.append({**row, "decision_steps": round(done), "tokens": at.tokens})
                at.next_report, at.unreported = done + interval, []
                report(at.reported[-1])

        train_state = self._relaid(stacking.unstack, train_state._replace(optimizer=None))
        if checkpointer and not at.finished:
            at.finished = True
            _save(checkpointer, train_state, at)
        return train_state.weights, train_state.teacher

    def gradient(
        self, weights: Params, data: TrainingSet, objective: Objective
    ) -> tuple[Params, int]:
        """Returns the objective's gradient over all of `data`, with no dropout, and its tokens."""
        stopping.stop_if_asked()
        models = self._read, objective, self._frozen, sharding.place(self.mesh, weights), None
        rows = packer(self._config.train, self.mesh, objective.terms)
        ((batches, _, tokens),) = rows.exact(data, sum(map(len, data)))
        with jax.set_mesh(self.mesh):
            shares = (
                steps.gradient(*models, split_rows(self.mesh, b), None, None) for b in batches
            )
            return _sum(shares)[0], tokens

    def nll(self, weights: Params, examples: Sequence[Sequence[Example]]) -> float | None:
        """Returns the weighted mean NLL of examples, given by episode; None if nothing counts."""
        stopping.stop_if_asked()
        data = [[[e._replace(term="nll") for e in episode]] for episode in examples if episode]
        variables = {**self._frozen, **sharding.place(self.mesh, weights)}
        with jax.set_mesh(self.mesh):
            total = _sum(
                steps.nll(self._read, variables, split_rows(self.mesh, batch))
                for update in packer(self._config.train, self.mesh, ("nll",)).exact(data, len(data))
                for batch in update.batches
                if batch.weights["nll"].any()
            )
        return None if total is None else float(total)

    def _begin(
        self, weights: Params, teacher: Params | None, checkpointer: PhaseCheckpointer | None
    ) -> tuple[TrainState, TrainProgress]:
        like = TrainState(weights, teacher, jax.eval_shape(self._optimizer.init, weights))
        if checkpointer and (saved := checkpointer.restore(sharding.abstract(self.mesh, like))):
            return self._relaid(stacking.stack, saved[0]), saved[1]
        placed = self._relaid(stacking.stack, sharding.place(self.mesh, (weights, teacher)))
        with jax.set_mesh(self.mesh):
            weights, teacher = _copy(placed)
            train_state = TrainState(weights, teacher, steps.begin(self._optimizer, weights))
        return sharding.place(self.mesh, train_state), TrainProgress()

    def _relaid(self, change: Callable[[Params, int], Params], tree: Tree) -> Tree:
        """Scanned adapters stay stacked through a phase, or an update would take 2,000 arrays."""
        model = self._read.model
        if not (model.scan and self._frozen):
            return tree
        with jax.set_mesh(self.mesh):
            tree = stacking.of_adapters(change, model.arch.layers, tree)
        return sharding.place(self.mesh, tree)

    def _updates(
        self, data: TrainingSet, objective: Objective, settings: FitConfig, seed: int
    ) -> Iterator[Update]:
        """Which decision steps an update holds does not depend on the mesh."""
        rng, rows = random.Random(seed), packer(self._config.train, self.mesh, objective.terms)
        if self._config.prompt.markov:  # Steps share no history, so each is shuffled by itself.
            data = [[step] for episode in data for step in episode]
        episodes = [e for _ in range(settings.epochs) for e in rng.sample(data, len(data))]
        if isinstance(objective, SequenceLevelLoss):
            return rows.exact(_tagged(episodes, settings.batch_size), settings.batch_size)
        if self._config.train.fill_rows:
            return rows.filled(episodes, settings.batch_size, self._config.train.rows)
        return rows.exact(episodes, settings.batch_size)

    def _update(
        self,
        train_state: TrainState,
        objective: Objective,
        batches: Sequence[Batch],
        seeds: Sequence[int],
        rate: float,
        decay: float,
    ) -> tuple[TrainState, dict[str, Scalar]]:
        weights, teacher, state = train_state
        models, totals = (self._read, objective, self._frozen, weights, teacher), None

        def share(batch: Batch, seed: int) -> tuple[Params, dict[str, Scalar]]:
            dropout = np.uint32(seed) if getattr(objective, "dropout", True) else None
            return steps.gradient(*models, split_rows(self.mesh, batch), dropout, totals)

        with jax.set_mesh(self.mesh):
            if isinstance(objective, SequenceLevelLoss):
                totals = _sum(steps.sums(*models, split_rows(self.mesh, b)) for b in batches)
            gradients, terms = _sum(map(share, batches, seeds))
            jax.block_until_ready(weights)  # The last update's, for the same reason as in `_sum`.
            weights, state, norm = steps.update(self._optimizer, weights, state, gradients, rate)
            teacher = None if teacher is None else ema(teacher, weights, decay)
        return TrainState(weights, teacher, state), {**terms, "gradient_norm": norm}


def packer(train: TrainConfig, mesh: sharding.AnyMesh, terms: tuple[str, ...]) -> Packer:
    rows = microbatch_rows(train, mesh)
    return Packer(rows, train.row_length, terms, train.row_step or _row_step(train, rows))


def _row_step(train: TrainConfig, rows: int) -> int | None:
    """Each length is compiled, so steps of under 512 tokens, or of a sixteenth, would not pay."""
    if train.fill_rows or train.row_length <= _LEAST_STEP:
        return None
    least = max(_LEAST_STEP, train.row_length / 16) / min(rows, 2)
    steps = range(train.block, train.row_length + 1, train.block)
    return next(step for step in steps if step >= least and train.row_length % step == 0)


def microbatch_rows(train: TrainConfig, mesh: sharding.AnyMesh) -> int:
    devices = sharding.ways(mesh, *sharding.ROWS)
    return math.ceil(train.rows / devices) * devices


def _sum(shares: Iterable[Any]) -> Any:
    """Adds up microbatches, with the host one ahead of the devices. The sum of none is None.

    If it runs further ahead, XLA's CPU client deadlocks. Past 32 calls in flight, a dispatch waits
    in one of the threads that the devices need to meet for a collective.
    """
    total = None
    for share in shares:
        total = share if total is None else steps.add(jax.block_until_ready(total), share)
    return total


def _tagged(episodes: TrainingSet, size: int) -> TrainingSet:
    """Tags each target with the place of its decision step among the `size` of an update."""
    places = itertools.cycle(range(size))
    return [
        [
            [e._replace(tags=[place] * len(e.target)) for e in step]
            for step, place in zip(episode, places, strict=False)
        ]
        for episode in episodes
    ]


@jax.jit
def _copy(trees: tuple[Params, Params | None]) -> tuple[Params, Params | None]:
    """Updates donate their weights, which another role may share."""
    return jax.tree.map(jnp.copy, trees)


@jax.jit
def _finite(weights: Params) -> Scalar:
    return jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(weights)]).all()


def _save(checkpointer: PhaseCheckpointer, train_state: TrainState, at: TrainProgress) -> None:
    """Weights that have diverged never take the place of the last good ones."""
    at.unreported = jax.tree.map(float, jax.device_get(at.unreported))
    if at.unreported:
        _means(at.unreported)
    if not _finite(train_state.weights):
        raise _diverged("the weights are not finite")
    checkpointer.save(train_state, at)


def _means(updates: list[tuple[dict[str, jax.Array], float]]) -> dict[str, float]:
    """Averages the figures of some updates, weighted by their decision steps."""
    values, sizes = zip(*jax.device_get(updates), strict=True)
    means = {k: float(np.average([float(v[k]) for v in values], weights=sizes)) for k in values[0]}
    if not all(map(math.isfinite, means.values())):
        raise _diverged(means)
    return means


def _diverged(cause: object) -> UserError:
    return UserError(f"Training diverged ({cause}). Try a lower learning rate, in a new workdir.")
