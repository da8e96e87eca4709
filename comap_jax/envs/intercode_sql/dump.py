"""Turns InterCode's MySQL dump into SQLite files. No statement of the dump is run as it stands."""

import contextlib
import re
import sqlite3
from pathlib import Path

from comap_jax.envs import files
from comap_jax.errors import UserError

_DATABASE = re.compile(r"^USE `(\w+)`;$", re.MULTILINE)
_TABLE = re.compile(r"^CREATE TABLE (`[^`]+`) \(\n(.*?)\n\)", re.MULTILINE | re.DOTALL)
_COLUMN = re.compile(r"^ +(`[^`]+`) (\w+(?:\([\d,]+\))?)(.*)", re.MULTILINE)
_KEY = re.compile(r"PRIMARY KEY \(.*\)|FOREIGN KEY \(.*\) REFERENCES `[^`]+` \(.*?\)")
_INSERT = re.compile(r"^INSERT INTO (`[^`]+`) VALUES (.*);$", re.MULTILINE)
_VALUE = re.compile(r"'((?:[^'\\]|\\.)*+)'|([^,()]+)|\)")
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}


def convert(dump: Path, folder: Path) -> dict[str, Path]:
    """Returns each database's file, by its name in lower case."""
    _, *parts = _DATABASE.split(files.read_text(dump))
    paths = {}
    for name, statements in zip(parts[::2], parts[1::2], strict=True):
        path = paths[name.lower()] = folder / f"{name}.sqlite"
        try:
            with contextlib.closing(sqlite3.connect(path)) as database:
                database.execute("PRAGMA synchronous = OFF")
                _fill(database, statements)
        except sqlite3.Error as error:
            raise UserError(f"Cannot read the database {name} in {dump}: {error}") from error
    return paths


def _fill(database: sqlite3.Connection, statements: str) -> None:
    """Text is compared without regard to case, as MySQL does."""
    for table, body in _TABLE.findall(statements):
        columns = [
            f"{name} {kind}{' NOT NULL' * ('NOT NULL' in rest)} COLLATE NOCASE"
            for name, kind, rest in _COLUMN.findall(body)
        ]
        keys = [re.sub(r"`\(\d+\)", "`", key) for key in _KEY.findall(body)]
        database.execute(f"CREATE TABLE {table.lower()} ({', '.join(columns + keys)})")
    for table, values in _INSERT.findall(statements):
        row: list[str | None] = []
        for found in _VALUE.finditer(values):
            if found[0] == ")":
                database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
                row = []
            elif found[1] is not None:
                row.append(re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), found[1]))
            else:  # The column's type makes a number of its text.
                row.append(None if found[2] == "NULL" else found[2])
    database.commit()
