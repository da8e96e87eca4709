"""What the expert did next in similar states, and how that is mixed with the agent's own choice."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.sparse
import scipy.special


class Index:
    """Entries of (summary, previous verb, next verb), found by the cosine of their summaries.

    A summary is embedded as the TF-IDF vector of its words and its pairs of words.
    """

    def __init__(self, entries: Sequence[Sequence[str]]) -> None:
        summaries, self._previous, self._next = np.array(entries, object).reshape(-1, 3).T
        spread = collections.Counter(term for text in summaries for term in _terms(text))
        self._columns = {term: column for column, term in enumerate(spread)}
        self._idf = 1 + np.log((1 + len(entries)) / (1 + np.array(list(spread.values()))))
        self._vectors = self._embed(list(summaries))

    def next_verbs(self, summary: str, previous: str, neighbours: int) -> dict[str, float]:
        """p_know: the histogram over the nearest entries, with ties, that follow the same verb."""
        cosines = (self._vectors @ self._embed([summary]).T).toarray().ravel()
        nearest = cosines >= np.sort(cosines)[-neighbours:].min(initial=np.inf)
        counts = collections.Counter(self._next[nearest & (self._previous == previous)])
        return {word: count / counts.total() for word, count in counts.items()}

    def _embed(self, texts: Sequence[str]) -> scipy.sparse.csr_array:
        cells = [
            (row, self._columns[term], count)
            for row, text in enumerate(texts)
            for term, count in _terms(text).items()
            if term in self._columns
        ]
        rows, columns, counts = np.array(cells, int).reshape(-1, 3).T
        values = counts * self._idf[columns]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return scipy.sparse.csr_array((values, (rows, columns)), (len(texts), len(self._columns)))


def _terms(text: str) -> collections.Counter[str]:
    words = re.findall(r"\w+", text.lower())
    return collections.Counter([*words, *map(" ".join, itertools.pairwise(words))])


def mix(log_probs: Mapping[str, float], p_know: Mapping[str, float], gamma: float) -> str:
    """The verb with the highest gamma p_agent + (1 - gamma) p_know."""
    p_agent = dict(zip(log_probs, scipy.special.softmax(list(log_probs.values())), strict=True))
    return max(p_agent, key=lambda word: gamma * p_agent[word] + (1 - gamma) * p_know.get(word, 0))
