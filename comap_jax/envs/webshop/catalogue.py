"""The products and their search engine. A product is known by its row, and read when needed."""

import collections
import functools
import hashlib
import random
import sqlite3
import threading
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Float
from scipy import sparse

from comap_jax.envs import bm25
from comap_jax.envs.webshop import analysis, cache
from comap_jax.envs.webshop.files import whole
from comap_jax.envs.webshop.products import Product
from comap_jax.errors import UserError

MAX_HITS = 50


class Catalogue:
    """The index is in memory, and the products' texts stay on disk."""

    def __init__(self, items: Path, attributes: Path) -> None:
        folder = cache.prepared(items, attributes)
        self._lock = threading.Lock()
        try:
            address = f"{(folder / cache.DATABASE).absolute().as_uri()}?immutable=1"
            self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
            weakref.finalize(self, self._database.close)
            self._weights = sparse.load_npz(folder / cache.WEIGHTS)
            self.asins: list[str] = self._column("SELECT asin FROM listing ORDER BY row")
            if self._weights.shape != (len(self.asins), *self._column("SELECT count() FROM terms")):
                raise ValueError("it was made for other products")
        except (
            FileNotFoundError,
            EOFError,
            ValueError,
            sqlite3.Error,
            zipfile.BadZipFile,
        ) as error:
            raise UserError(
                f"WebShop's index is damaged ({error}). Delete {folder} to have it built again."
            ) from error
        self.product = functools.lru_cache(maxsize=2**13)(self._product)
        self.search = functools.lru_cache(maxsize=2**12)(self._search)

    def draw_prices(self, rng: random.Random) -> list[float]:
        """Returns what each product costs. Where its page shows a range, that is a hidden draw."""
        ranges = self._database.execute("SELECT low, high FROM listing ORDER BY row")
        return [low if high is None else rng.uniform(low, high) for low, high in ranges]

    def synthetic_goals(self) -> Iterator[tuple[int, int]]:
        """Yields the row of each product that has an instruction, and its number of goals."""
        return self._database.execute("SELECT row, goals FROM listing WHERE goals NOT NULL")

    def digest(self) -> str:
        """Of every product's id, title and prices: the same however the files were saved."""
        digest = hashlib.sha256()
        with self._lock:
            rows = self._database.execute("SELECT asin, title, low, high FROM listing ORDER BY row")
            while some := rows.fetchmany(2**12):
                digest.update(msgspec.json.encode(some))
        return digest.hexdigest()

    def titled(self, title: str) -> list[Product]:
        rows = self._column("SELECT row FROM listing WHERE title = ?", whole(title))
        return list(map(self.product, rows))

    def columns(self, query: str) -> dict[int, int]:
        """Returns how often the query holds each term of the index."""
        return {
            column: count
            for term, count in collections.Counter(analysis.terms(query)).items()
            for column in self._column("SELECT position FROM terms WHERE term = ?", term)
        }

    def scores(self, query: str) -> Float[np.ndarray, " products"]:
        return bm25.scores(self._weights, self.columns(query))

    def _product(self, row: int) -> Product:
        (record,) = self._column("SELECT json FROM products WHERE row = ?", row)
        return msgspec.json.decode(record, type=Product)

    def _search(self, query: str) -> Sequence[int]:
        """Returns the hits, best first. A few first words are WebShop's filters."""
        match whole(query).split(" "):
            case ["<r>", *_]:
                count = len(self.asins)
                return random.Random(whole(query)).sample(range(count), min(MAX_HITS, count))
            case ["<c>", category, *_]:
                return self._column("SELECT row FROM listing WHERE category = ?", category)
            case ["<q>", *rest]:
                scraped = " ".join(rest).strip()
                return self._column("SELECT row FROM listing WHERE query = ?", scraped)
        return bm25.best(self.scores(query), self.asins, MAX_HITS)

    def _column(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return [value for (value,) in self._database.execute(statement, values)]
