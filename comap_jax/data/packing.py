"""Packs the examples of many episodes into updates, made of microbatches of one fixed shape."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from comap_jax.data.batches import Batch, make_batch
from comap_jax.data.trees import StepExamples, Tree, grow, longest_path

TrainingSet = Sequence[Sequence[StepExamples]]
"""By episode, then by decision step."""
_POOL = 16  # Trees to choose from when filling a row.


class Update(NamedTuple):
    """The microbatches of one optimizer step, with the decision steps and tokens that they hold."""

    batches: list[Batch]
    steps: float
    """Decision steps."""
    tokens: int


class _Piece(NamedTuple):
    """A tree, and its share of its episode's decision steps."""

    tree: Tree
    steps: float


@dataclasses.dataclass(frozen=True)
class Packer:
    """Makes microbatches of `rows` by `length` tokens, with weights for each of `terms`.

    An update holds consecutive steps of a few episodes, so its mix of terms is not the whole's.
    A term is therefore divided by its average weight in that many steps, not by its weight in
    this update: every token counts the same, and the updates average to each term's true mean.
    """

    rows: int
    length: int
    terms: tuple[str, ...]
    step: int | None = None
    """If given, rows are padded only to a multiple of it."""

    def exact(self, episodes: TrainingSet, steps: int) -> Iterator[Update]:
        """Yields updates of exactly `steps` decision steps, but for the last."""
        scales = self._scales(episodes)
        stream = ((i, examples) for i, episode in enumerate(episodes) for examples in episode)
        while chunk := list(itertools.islice(stream, steps)):
            parts = itertools.groupby(chunk, key=lambda item: item[0])
            yield self._update(self._rows([[x for _, x in part] for _, part in parts]), scales)

    def filled(self, episodes: TrainingSet, steps: int, multiple: int) -> Iterator[Update]:
        """Yields updates of `steps` decision steps or more, in a `multiple` of full rows."""
        scales = self._scales(episodes)
        stream = (piece for episode in episodes if episode for piece in _grow(episode, self.length))
        pool = list(itertools.islice(stream, _POOL))
        while pool:
            rows: list[list[_Piece]] = []
            while pool and (len(rows) % multiple or _steps(rows) < steps):
                rows.append(_fill_row(pool, self.length))
                pool += itertools.islice(stream, _POOL - len(pool))
            yield self._update(rows, scales)

    def _scales(self, episodes: TrainingSet) -> dict[str, float]:
        """For each term, one over its average weight in a decision step."""
        totals = dict.fromkeys(self.terms, 0.0)
        for examples in itertools.chain.from_iterable(episodes):
            for example in examples:
                totals[example.term] += sum(example.token_weights)
        steps = sum(map(len, episodes))
        return {term: steps / total if total else 0.0 for term, total in totals.items()}

    def _rows(self, episodes: TrainingSet) -> list[list[_Piece]]:
        """A microbatch's rows are all as long as its longest, so trees are cut to even them out."""
        rows = _first_fit(episodes, self.length)
        if not self.step or self.rows == 1:
            return rows
        count = len(rows) + -len(rows) % self.rows
        sizes = [sum(piece.tree.size for piece in row) for row in rows]
        examples = (e for episode in episodes for step in episode for e in step)
        least = max(sum(sizes) // count, *map(longest_path, examples))
        for length in range(least + -least % self.step, max(sizes), self.step):
            if len(shorter := _first_fit(episodes, length)) <= count:
                return shorter
        return rows

    def _update(self, rows: list[list[_Piece]], scales: dict[str, float]) -> Update:
        steps, trees = _steps(rows), [[piece.tree for piece in row] for row in rows]
        scales = {term: scale / steps for term, scale in scales.items()}
        batches = [
            make_batch(trees[i : i + self.rows], (self.rows, self.length), scales, self.step)
            for i in range(0, len(trees), self.rows)
        ]
        return Update(batches, steps, sum(len(t.student.tokens) for row in trees for t in row))


def _grow(episode: Sequence[StepExamples], length: int) -> list[_Piece]:
    trees = grow([example for examples in episode for example in examples], length)
    return [_Piece(tree, len(episode) / len(trees)) for tree in trees]


def _first_fit(episodes: TrainingSet, length: int) -> list[list[_Piece]]:
    pool = [piece for episode in episodes for piece in _grow(episode, length)]
    pool.sort(key=lambda piece: -piece.tree.size)
    rows = []
    while pool:
        rows.append(_fill_row(pool, length))
    return rows


def _fill_row(pool: list[_Piece], room: int) -> list[_Piece]:
    """Takes out of the pool every tree that still fits, in order."""
    row, waiting = [], []
    for piece in pool:
        if piece.tree.size <= room:
            row.append(piece)
            room -= piece.tree.size
        else:
            waiting.append(piece)
    pool[:] = waiting
    return row


def _steps(rows: list[list[_Piece]]) -> float:
    return sum(piece.steps for row in rows for piece in row)
