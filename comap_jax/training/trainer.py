"""Fits one role's weights to lessons."""

import math
import random
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from comap_jax.data.packing import Lessons, Packer
from comap_jax.data.tasks import seed_of
from comap_jax.data.trees import Example
from comap_jax.errors import UserError
from comap_jax.model.attention import TreeAttention, tree_attention
from comap_jax.model.transformer import Transformer, Variables
from comap_jax.training import steps
from comap_jax.training.ema import ema
from comap_jax.training.losses import Objective
from comap_jax.training.mesh import by_rows, everywhere
from comap_jax.training.optimizers import make_optimizer, schedule

_REPORTS = 50  # Per phase. Each waits for the device; between them the host packs ahead of it.


class Trainer:
    """Trains any role over one frozen backbone, on a mesh."""

    def __init__(
        self, model: Transformer, frozen: Variables, mesh: Mesh, config: ConfigDict
    ) -> None:
        self._config, self._mesh = config, mesh
        self._frozen = jax.device_put(frozen, everywhere(mesh))
        self._read = steps.Reader(
            model, config.train.block, config.train.loss_chunk, _attention(config, mesh)
        )
        self._optimizer = make_optimizer(config.optimizer)
        self._init = jax.jit(self._optimizer.init, out_shardings=everywhere(mesh))

    def fit(
        self,
        weights: Variables,
        lessons: Lessons,
        objective: Objective,
        settings: ConfigDict,
        seed: int,
        report: Callable[[dict[str, float]], None],
        teacher: Variables | None = None,
        decay: float = 1.0,
    ) -> tuple[Variables, Variables | None]:
        """Returns new weights, and the teacher that has followed them by an EMA of `decay`.

        `settings` holds the phase's `epochs`, `batch_size` and `learning_rate`. The optimiser and
        its schedule start afresh.
        """
        weights, teacher = _copy(jax.device_put((weights, teacher), everywhere(self._mesh)))
        state = self._init(weights)
        rng, packer = random.Random(seed), self._packer(objective.terms)
        episodes = [e for _ in range(settings.epochs) for e in rng.sample(lessons, len(lessons))]
        if self._config.train.fill_rows:
            updates = packer.filled(episodes, settings.batch_size, self._config.train.rows)
        else:
            updates = packer.exact(episodes, settings.batch_size)
        total = sum(map(len, episodes))
        done, due, interval, tokens, recent = 0.0, 0.0, total / _REPORTS, 0, []

        for step, (batches, size, read) in enumerate(updates, start=1):
            sums = None
            for i, batch in enumerate(jax.device_put(batches, by_rows(self._mesh))):
                dropout = np.uint32(seed_of(seed, step, i))
                share = steps.gradient(
                    self._read, objective, self._frozen, weights, teacher, batch, dropout
                )
                sums = share if sums is None else steps.add(sums, share)
            assert sums is not None
            gradients, terms = sums
            progress = (done + size / 2) / total
            rate = settings.learning_rate * schedule(self._config.optimizer, progress)
            weights, state, norm = steps.update(self._optimizer, weights, state, gradients, rate)
            if teacher is not None:
                teacher = ema(teacher, weights, decay)

            recent.append(({**terms, "gradient_norm": norm}, size))
            done, tokens = done + size, tokens + read
            if round(done) >= total or due <= done <= total - interval:
                due = done + interval
                counts = {"decision_steps": round(done), "tokens": tokens}
                report({"step": step, **_means(recent), "learning_rate": rate, **counts})
                recent = []
        return weights, teacher

    def nll(self, weights: Variables, examples: Sequence[Sequence[Example]]) -> float | None:
        """Returns the weighted mean NLL of examples, given by episode; None if nothing counts."""
        lessons = [[[e._replace(term="nll") for e in episode]] for episode in examples if episode]
        variables = {**self._frozen, **jax.device_put(weights, everywhere(self._mesh))}
        shares = [
            steps.nll(self._read, variables, jax.device_put(batch, by_rows(self._mesh)))
            for update in self._packer(("nll",)).exact(lessons, len(lessons))
            for batch in update.batches
            if batch.weights["nll"].any()
        ]
        return float(sum(jax.device_get(shares))) if shares else None

    def _packer(self, terms: tuple[str, ...]) -> Packer:
        train, devices = self._config.train, self._mesh.size
        rows = math.ceil(train.rows / devices) * devices
        return Packer(rows, train.row_length, terms, train.row_step)


def _attention(config: ConfigDict, mesh: Mesh) -> TreeAttention:
    if config.train.attention == "blockwise":
        return tree_attention
    from comap_jax.model.kernels.sharded import ShardedKernel  # Pallas is slow to import.

    return ShardedKernel(mesh, mesh.devices.flat[0].platform)


@jax.jit
def _copy(trees: tuple[Variables, Variables | None]) -> tuple[Variables, Variables | None]:
    """Updates donate their weights, which another role may share."""
    return jax.tree.map(jnp.copy, trees)


def _means(updates: list[tuple[dict[str, jax.Array], float]]) -> dict[str, float]:
    """Averages the figures of some updates, weighted by their decision steps."""
    values, sizes = zip(*jax.device_get(updates), strict=True)
    means = {k: float(np.average([v[k] for v in values], weights=sizes)) for k in values[0]}
    if not all(map(math.isfinite, means.values())):
        raise UserError(
            f"Training diverged ({means}). Try a lower learning rate, in a new workdir."
        )
    return means
