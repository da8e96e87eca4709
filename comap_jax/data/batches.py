"""Packs the lessons of many episodes into updates, made of microbatches of one fixed shape."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from comap_jax.data.trees import Layout, Lesson, Tree, grow

Ints = Int[np.ndarray | Array, "rows length"]
_POOL = 16  # Trees to choose from when filling a row.


class Rows(NamedTuple):
    """Trees side by side, for one model to read. Padding sees only itself."""

    tokens: Ints
    positions: Ints
    ends: Ints
    sources: Ints
    """For each target, the token that predicts it."""


class Batch(NamedTuple):
    """A microbatch. Targets fill each row from the left, grouped by term."""

    student: Rows
    teacher: Rows
    targets: Ints
    weights: dict[str, Float[np.ndarray | Array, "rows length"]]
    """By term. Each sums to 1 over a whole update, so the microbatches' losses simply add up."""


class Update(NamedTuple):
    batches: list[Batch]
    steps: float
    """Decision steps."""
    tokens: int


@dataclasses.dataclass(frozen=True)
class Packer:
    """Makes microbatches of `rows` by `length` tokens, with a weight for each of `terms`."""

    rows: int
    length: int
    terms: tuple[str, ...]

    def exact(self, episodes: Iterable[Sequence[Lesson]], steps: int) -> Iterator[Update]:
        """Yields updates of exactly `steps` decision steps, but for the last."""
        stream = ((i, lesson) for i, lessons in enumerate(episodes) for lesson in lessons)
        while chunk := list(itertools.islice(stream, steps)):
            parts = itertools.groupby(chunk, key=lambda item: item[0])
            pool = [tree for _, part in parts for tree in self._grow([x for _, x in part])]
            pool.sort(key=lambda item: -item[0].size)
            rows = []
            while pool:
                rows.append(self._fill_row(pool))
            yield self._update(rows)

    def filled(self, episodes: Iterable[Sequence[Lesson]], steps: int) -> Iterator[Update]:
        """Yields updates of `steps` decision steps or more: as many as fill the last microbatch."""
        stream = (tree for lessons in episodes if lessons for tree in self._grow(lessons))
        pool = list(itertools.islice(stream, _POOL))
        while pool:
            rows: list[list[tuple[Tree, float]]] = []
            while pool and (len(rows) % self.rows or _steps(rows) < steps):
                rows.append(self._fill_row(pool))
                pool += itertools.islice(stream, _POOL - len(pool))
            yield self._update(rows)

    def _grow(self, lessons: Sequence[Lesson]) -> list[tuple[Tree, float]]:
        """Returns the trees of one episode, each with its share of the decision steps."""
        examples = [example for lesson in lessons for example in lesson]
        trees = grow(examples, self.length)
        return [(tree, len(lessons) / len(trees)) for tree in trees]

    def _fill_row(self, pool: list[tuple[Tree, float]]) -> list[tuple[Tree, float]]:
        """Takes out of the pool every tree that still fits, in order."""
        row: list[tuple[Tree, float]] = []
        waiting: list[tuple[Tree, float]] = []
        room = self.length
        for tree, steps in pool:
            if tree.size <= room:
                row.append((tree, steps))
                room -= tree.size
            else:
                waiting.append((tree, steps))
        pool[:] = waiting
        return row

    def _update(self, rows: list[list[tuple[Tree, float]]]) -> Update:
        trees = [[tree for tree, _ in row] for row in rows]
        batches = [self._batch(trees[i : i + self.rows]) for i in range(0, len(rows), self.rows)]
        for term in self.terms:
            total = sum(batch.weights[term].sum() for batch in batches)
            for batch in batches:
                batch.weights[term] /= total or 1
        tokens = sum(len(tree.student.tokens) for row in trees for tree in row)
        return Update(batches, _steps(rows), tokens)

    def _batch(self, rows: list[list[Tree]]) -> Batch:
        shape = self.rows, self.length
        weights = {term: np.zeros(shape, np.float32) for term in self.terms}
        batch = Batch(self._padding(), self._padding(), np.zeros(shape, np.int32), {**weights})
        for r, trees in enumerate(rows):
            columns: dict[str, list[tuple[int, int, int, float]]] = collections.defaultdict(list)
            for tree, offset in zip(
                trees, itertools.accumulate([0, *(t.size for t in trees)]), strict=False
            ):
                _write(batch.student, r, offset, tree.student)
                _write(batch.teacher, r, offset, tree.teacher)
                taught = iter(tree.teacher.sources)
                for e, sources in zip(tree.examples, tree.student.sources, strict=True):
                    teachers = sources if e.teacher_prompt is None else next(taught)
                    each = e.weights or [1.0] * len(sources)
                    columns[e.term] += [
                        (offset + s, offset + t, target, weight)
                        for s, t, target, weight in zip(
                            sources, teachers, e.target, each, strict=True
                        )
                    ]
            start = 0
            for term, entries in columns.items():
                at = r, slice(start, start := start + len(entries))
                arrays = batch.student.sources, batch.teacher.sources, batch.targets, weights[term]
                for array, values in zip(arrays, zip(*entries, strict=True), strict=True):
                    array[at] = values
        return batch

    def _padding(self) -> Rows:
        tokens, positions, sources = np.zeros((3, self.rows, self.length), np.int32)
        ends = np.tile(np.arange(1, self.length + 1, dtype=np.int32), (self.rows, 1))
        return Rows(tokens, positions, ends, sources)


def _steps(rows: list[list[tuple[Tree, float]]]) -> float:
    return sum(steps for row in rows for _, steps in row)


def _write(rows: Rows, r: int, offset: int, layout: Layout) -> None:
    at = r, slice(offset, offset + len(layout.tokens))
    rows.tokens[at], rows.positions[at] = layout.tokens, layout.positions
    rows.ends[at] = np.add(layout.ends, offset)
