"""Runs an agent's statement: read-only, on one file, and within limits of time and size.

SQLite cannot interrupt a function such as `LIKE`, and its limit on memory is the whole process's.
So this file is run as a process of its own, and imports only the standard library.
"""

import contextlib
import json
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

MAX_ROWS, MAX_CHARACTERS, MAX_VALUE_BYTES, MAX_HEAP_BYTES = 10_000, 2**21, 100_000, 2**29
_MAX_SECONDS = 86_400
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


class Worker:
    """The process that runs statements. A late one ends it, and the next starts another."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._lock = seconds, threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def query(self, path: Path, statement: str) -> Rows:
        with self._lock:
            try:
                reply = self._ask((path.as_uri(), statement, self._seconds))
            except (OSError, json.JSONDecodeError) as error:
                if (status := self.close()) != -signal.SIGALRM:
                    raise OSError(f"SQLite's process failed with status {status}.") from error
                reply = f"it took more than {self._seconds:g} seconds"
            except BaseException:  # Its reply must not be taken for the next statement's.
                self.close()
                raise
        if isinstance(reply, str):
            raise QueryError(reply)
        return list(map(tuple, reply))

    def close(self) -> int | None:
        """Returns the exit status of the process, if there was one."""
        with self._lock:
            process, self._process = self._process, None
            if not process:
                return None
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
            return process.returncode

    def _ask(self, request: tuple[str, str, float]) -> Rows | str:
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the run, which stops when it can.
        )
        assert process.stdin and process.stdout
        _send(request, process.stdin)
        return json.loads(process.stdout.readline(), object_hook=lambda x: bytes.fromhex(x["blob"]))


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(json.dumps(message, default=lambda blob: {"blob": blob.hex()}).encode() + b"\n")
    pipe.flush()


def _serve() -> None:
    """Ends with its input, or by the alarm."""
    for number in signal.SIGALRM, signal.SIGPIPE:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A scheduler sends it to the whole job.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    for uri, statement, seconds in map(json.loads, sys.stdin.buffer):
        signal.setitimer(signal.ITIMER_REAL, min(seconds, _MAX_SECONDS))
        reply = _rows_or_error(uri, statement)
        signal.setitimer(signal.ITIMER_REAL, 0)
        _send(reply, sys.stdout.buffer)


def _rows_or_error(uri: str, statement: str) -> Rows | str:
    """Each statement gets a new connection, so none leaves a trace for the next."""
    with contextlib.closing(sqlite3.connect(f"{uri}?mode=ro&immutable=1", uri=True)) as database:
        database.text_factory = lambda raw: raw.decode(errors="replace")
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute(f"PRAGMA hard_heap_limit = {MAX_HEAP_BYTES}")
        try:
            return _answer(database, statement.strip().rstrip("; "))
        except (QueryError, sqlite3.Error, UnicodeError, MemoryError) as error:
            return str(error) or "it needs too much memory"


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


def _authorise(action: int, _: str | None, name: str | None, *__: str | None) -> int:
    """`ATTACH`, `VACUUM INTO` and `PRAGMA` are refused with all that writes."""
    takes_pointers = (action, name) == (sqlite3.SQLITE_FUNCTION, "fts3_tokenizer")
    return sqlite3.SQLITE_OK if action in _ALLOWED and not takes_pointers else sqlite3.SQLITE_DENY


if __name__ == "__main__":
    _serve()
