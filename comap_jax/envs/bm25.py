"""Lucene's BM25 as a sparse matrix: a search is its product with the query's term counts."""

import array
import collections
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy import sparse

K1, B = np.float32(0.9), np.float32(0.4)
_EXACT_LENGTHS = 24


class Indexer:
    """Takes one document at a time, and keeps only its term counts."""

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self._terms, self._counts = array.array("i"), array.array("f")
        self._ends, self._lengths = array.array("i", [0]), array.array("i")

    def add(self, terms: Sequence[str]) -> None:
        counts, columns = collections.Counter(terms), self.columns
        self._terms.extend([columns.setdefault(term, len(columns)) for term in counts])
        self._counts.extend(counts.values())
        self._ends.append(len(self._terms))
        self._lengths.append(len(terms))

    def weights(self) -> sparse.csc_array:
        """Returns what each term adds to each document's score: [documents, terms]."""
        parts = tuple(map(np.asarray, (self._counts, self._terms, self._ends)))
        matrix = sparse.csr_array(parts, shape=(len(self._lengths), len(self.columns))).tocsc()
        documents, frequency = sum(map(bool, self._lengths)), np.diff(matrix.indptr)
        idf = np.log1p((documents - frequency + 0.5) / (frequency + 0.5)).astype(np.float32)
        lengths = np.array(list(map(stored_length, self._lengths)), np.float32)
        mean = np.float32(sum(self._lengths) / max(documents, 1))
        damping = np.asarray(K1 * (1 - B + B * lengths / mean))
        matrix.data /= matrix.data + damping[matrix.indices]
        matrix.data *= np.repeat(idf, frequency)
        return matrix


def stored_length(length: int) -> int:
    """Lucene keeps a length in one byte: four significant bits of what exceeds 24."""
    excess = max(length - _EXACT_LENGTHS, 0)
    return length - excess % (1 << max(excess.bit_length() - 4, 0))


def scores(weights: sparse.csc_array, counts: Mapping[int, int]) -> Float[np.ndarray, " documents"]:
    """`counts` says how often the query holds the term of each column."""
    total = weights[:, list(counts)] @ np.array(list(counts.values()), np.float64)
    return total.astype(np.float32)


def best(scores: Float[np.ndarray, " documents"], names: Sequence[str], count: int) -> list[int]:
    """Returns the documents with the highest scores above 0. Ties go by name."""
    found = np.flatnonzero(scores)
    if len(found) > count:
        found = found[scores[found] >= np.partition(scores[found], -count)[-count]]
    return sorted(found.tolist(), key=lambda row: (-scores[row], names[row]))[:count]
