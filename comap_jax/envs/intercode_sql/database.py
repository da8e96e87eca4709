"""Runs an agent's statement: read-only, on one file, and within limits of time and size."""

import contextlib
import re
import sqlite3
import time
from pathlib import Path
from typing import Any

MAX_ROWS, MAX_CHARACTERS, MAX_VALUE_BYTES, MAX_HEAP_BYTES = 10_000, 2**21, 100_000, 2**29
_ALLOWED = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_SHOW_TABLES = re.compile(r"SHOW\s+TABLES", re.IGNORECASE)
_DESCRIBE = re.compile(r"(?:DESC|DESCRIBE|SHOW\s+COLUMNS\s+(?:FROM|IN))\s+`?(\w+)`?", re.IGNORECASE)
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
_COLUMNS = """
    SELECT name, lower(type), iif("notnull", 'NO', 'YES'),
        CASE WHEN pk THEN 'PRI'
            WHEN name IN (SELECT "from" FROM pragma_foreign_key_list(:table)) THEN 'MUL'
            ELSE '' END,
        dflt_value, ''
    FROM pragma_table_info(:table)"""

Rows = list[tuple[Any, ...]]


class QueryError(Exception):
    """The statement is wrong, forbidden, or past a limit."""


def query(path: Path, statement: str, seconds: float) -> Rows:
    """Each statement gets a new connection, so none leaves a trace for the next."""
    uri, deadline = f"{path.as_uri()}?mode=ro&immutable=1", time.monotonic() + seconds
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        database.text_factory = lambda raw: raw.decode(errors="replace")
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute(f"PRAGMA hard_heap_limit = {MAX_HEAP_BYTES}")
        database.set_progress_handler(lambda: time.monotonic() > deadline, 100)
        try:
            return _answer(database, statement.strip().rstrip("; "))
        except (sqlite3.Error, UnicodeError, MemoryError) as error:
            is_late = time.monotonic() > deadline
            reason = f"it took more than {seconds:g} seconds" if is_late else str(error)
            raise QueryError(reason or "it needs too much memory") from error


def _answer(database: sqlite3.Connection, statement: str) -> Rows:
    if _SHOW_TABLES.fullmatch(statement):
        return database.execute(_TABLES).fetchall()
    if described := _DESCRIBE.fullmatch(statement):
        if columns := database.execute(_COLUMNS, {"table": described[1]}).fetchall():
            return columns
        raise QueryError(f"no such table: {described[1]}")

    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    database.setlimit(sqlite3.SQLITE_LIMIT_SQL_LENGTH, MAX_VALUE_BYTES)
    database.set_authorizer(_authorise)
    cursor, rows, size = database.execute(statement), Rows(), 0
    if cursor.description is None:
        raise QueryError("it is not a query")
    for row in cursor:
        rows.append(row)
        size += len(str(row))
        if len(rows) > MAX_ROWS or size > MAX_CHARACTERS:
            raise QueryError(f"it returns over {MAX_ROWS:,} rows or {MAX_CHARACTERS:,} characters")
    return rows


def _authorise(action: int, *_: str | None) -> int:
    """`ATTACH`, `VACUUM INTO` and `PRAGMA` are refused with all that writes."""
    return sqlite3.SQLITE_OK if action in _ALLOWED else sqlite3.SQLITE_DENY
