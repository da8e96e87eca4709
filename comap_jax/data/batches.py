"""Rows of trees as the arrays of one microbatch."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from comap_jax.data.trees import Layout, Tree

Ints = Int[np.ndarray | Array, "rows length"]
Weights = Float[np.ndarray | Array, "rows length"]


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
    weights: dict[str, Weights]
    """By term. They are scaled for a whole update, so its microbatches' losses simply add up."""


def make_batch(
    rows: Sequence[Sequence[Tree]], shape: tuple[int, int], scales: Mapping[str, float]
) -> Batch:
    """Pads `rows` to `shape`. `scales` names the terms, and multiplies the weights of each."""
    student, teacher, targets = _padding(shape), _padding(shape), np.zeros(shape, np.int32)
    weights = {term: np.zeros(shape, np.float32) for term in scales}
    for r, trees in enumerate(rows):
        by_term: dict[str, list[tuple[int, int, int, float]]] = collections.defaultdict(list)
        offset = 0
        for tree in trees:
            _write(student, r, offset, tree.student)
            _write(teacher, r, offset, tree.teacher)
            taught = iter(tree.teacher.sources)
            for example, sources in zip(tree.examples, tree.student.sources, strict=True):
                teachers = sources if example.teacher_prompt is None else next(taught)
                each = zip(sources, teachers, example.target, example.token_weights, strict=True)
                by_term[example.term] += [(offset + s, offset + t, y, w) for s, t, y, w in each]
            offset += tree.size

        start = 0
        for term, entries in by_term.items():
            at = r, slice(start, start + len(entries))
            columns = zip(*entries, strict=True)
            student.sources[at], teacher.sources[at], targets[at], weights[term][at] = columns
            start += len(entries)
    return Batch(student, teacher, targets, {t: weights[t] * scales[t] for t in scales})


def _padding(shape: tuple[int, int]) -> Rows:
    tokens, positions, sources = np.zeros((3, *shape), np.int32)
    ends = np.tile(np.arange(1, shape[1] + 1, dtype=np.int32), (shape[0], 1))
    return Rows(tokens, positions, ends, sources)


def _write(rows: Rows, r: int, offset: int, layout: Layout) -> None:
    at = r, slice(offset, offset + len(layout.tokens))
    rows.tokens[at], rows.positions[at] = layout.tokens, layout.positions
    rows.ends[at] = np.add(layout.ends, offset)
