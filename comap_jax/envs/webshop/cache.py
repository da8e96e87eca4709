"""Turns WebShop's files into a database and a search index, once, in the user's cache folder."""

import contextlib
import hashlib
import shutil
import sqlite3
from pathlib import Path

import filelock
import msgspec
import platformdirs
from scipy import sparse

from comap_jax import storage
from comap_jax.envs import bm25
from comap_jax.envs.bars import Bar
from comap_jax.envs.webshop import analysis
from comap_jax.envs.webshop.products import read_products
from comap_jax.errors import UserError, is_bad_path

FORMAT_VERSION = 1
DATABASE, WEIGHTS = "products.sqlite", "weights.npz"

# `listing` is read whole at every start, so the long texts are in a table of their own.
_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE listing (row INTEGER PRIMARY KEY, asin, low, high, goals, category, query, title);
    CREATE TABLE products (row INTEGER PRIMARY KEY, json);
    CREATE TABLE terms (term PRIMARY KEY, position) WITHOUT ROWID;
"""


def prepared(items: Path, attributes: Path) -> Path:
    """Returns the folder for files with these contents. It appears whole or not at all."""
    cache = platformdirs.user_cache_path("comap_jax") / "webshop"
    folder = cache / f"v{FORMAT_VERSION}-{_digest(items)}-{_digest(attributes)}"
    if folder.is_dir():
        return folder
    partial = folder.with_suffix(".partial")  # What a kill leaves, the next start removes.
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():  # Otherwise another process was first.
                storage.remove(partial)
                try:
                    _build(items, attributes, partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except (OSError, sqlite3.OperationalError) as error:
        raise (UserError if is_bad_path(error) else OSError)(
            f"Cannot write WebShop's index in {cache}: {error}. $XDG_CACHE_HOME moves that folder."
        ) from error
    return folder


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _build(items: Path, attributes: Path, folder: Path) -> None:
    folder.mkdir()
    indexer = bm25.Indexer()
    products = read_products(items, attributes)
    progress = Bar("indexing", None, "products").over(products)
    with contextlib.closing(sqlite3.connect(folder / DATABASE)) as database, database:
        database.executescript(_TABLES)
        for row, p in enumerate(progress):
            low, high = (*p.prices, None)[:2]
            listed = row, p.asin, low, high, p.synthetic_goals, p.category, p.query, p.title.strip()
            database.execute("INSERT INTO listing VALUES (?, ?, ?, ?, ?, ?, ?, ?)", listed)
            database.execute("INSERT INTO products VALUES (?, ?)", (row, msgspec.json.encode(p)))
            indexer.add(analysis.terms(p.indexed_text))
        database.executemany("INSERT INTO terms VALUES (?, ?)", sorted(indexer.columns.items()))
        database.execute("CREATE INDEX titles ON listing (title)")
    sparse.save_npz(folder / WEIGHTS, indexer.weights(), compressed=False)
    storage.sync(folder / WEIGHTS)
