"""Finds the passages for a query: by BM25 in this process, or on a `/retrieve` server."""

import collections
import re
from collections.abc import Sequence

import msgspec

from comap_jax.endpoint import Endpoint, Response, Transient
from comap_jax.envs import bm25
from comap_jax.errors import UserError
from comap_jax.openai_client import checked_url

_RETRIES = 5


class Passage(msgspec.Struct):
    """Either `contents`, whose first line is the title, or `text` and perhaps `title`."""

    contents: str = ""
    title: str | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        if not (self.contents or self.text):
            raise ValueError("A passage needs `contents` or `text`")

    def __str__(self) -> str:
        whole = self.contents or f"{self.title or ''}\n{self.text}"
        title, text = whole.split("\n", 1) if "\n" in whole else ("", whole)
        title = " ".join(title.split()).strip('"')
        return " ".join((f"(Title: {title}) {text}" if title else text).split())


class Index:
    """Lucene's BM25 over words in lower case, with no stemming."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages, indexer = passages, bm25.Indexer()
        for passage in passages:
            indexer.add(terms(passage.contents or f"{passage.title or ''} {passage.text}"))
        self._columns, self._weights = indexer.columns, indexer.weights()
        self._names = list(map(str, passages))

    def search(self, query: str, count: int) -> list[Passage]:
        known = (self._columns[term] for term in terms(query) if term in self._columns)
        scores = bm25.scores(self._weights, collections.Counter(known))
        return [self._passages[row] for row in bm25.best(scores, self._names, count)]


def terms(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


class _Hit(msgspec.Struct):
    document: Passage


class _Results(msgspec.Struct):
    result: tuple[list[_Hit]]


class Server:
    """Search-R1's server reads `queries`, and verl-agent's `query`, so a request has both."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url = checked_url(url).rstrip("/").removesuffix("/retrieve") + "/retrieve"
        self._endpoint = Endpoint(self._url, timeout, _RETRIES)

    def search(self, query: str, count: int) -> list[Passage]:
        request = {"query": query, "queries": [query], "topk": count, "return_scores": True}
        return self._endpoint.post(lambda: request, self._read)[:count]

    def close(self) -> None:
        self._endpoint.close()

    def _read(self, response: Response) -> list[Passage]:
        if response.status >= 500 or response.status in (408, 429):
            raise Transient(f"{self._url} answered HTTP {response.status}.")
        try:
            (hits,) = msgspec.json.decode(response.content, type=_Results).result
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(
                f"env.url must be a retrieval server like Search-R1's, but {self._url} answered "
                f"HTTP {response.status} with no passages: {error}"
            ) from error
        return [hit.document for hit in hits]
