"""A domain's records, as changes laid over tables that all games share."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Record = dict[str, Any]
Tables = Mapping[str, Mapping[str, Record]]
Tool = Callable[..., Any]
"""Takes a `Database` and the call's arguments, and returns text or what JSON can hold."""


class ToolError(Exception):
    """The call is refused. The message is the benchmark's."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ToolError(message)


class Database:
    """Tools work on a `draft`, which the game keeps only if the call succeeds."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._changes = tables, dict[tuple[str, str], Record]()

    def draft(self) -> "Database":
        other = Database(self._tables)
        other._changes = copy.deepcopy(self._changes)
        return other

    def has(self, table: str, key: str) -> bool:
        return (table, key) in self._changes or key in self._tables[table]

    def get(self, table: str, key: str) -> Record:
        """Returns a record to read."""
        require(self.has(table, key), f"{table.removesuffix('s')} not found")
        return self._changes.get((table, key)) or self._tables[table][key]

    def edit(self, table: str, key: str) -> Record:
        """Returns a record to change in place."""
        if (table, key) not in self._changes:
            self.put(table, key, copy.deepcopy(self.get(table, key)))
        return self._changes[table, key]

    def put(self, table: str, key: str, record: Record) -> None:
        self._changes[table, key] = record

    def scan(self, table: str) -> Iterator[tuple[str, Record]]:
        """Yields the records that the table began with, as they are now."""
        return ((key, self.get(table, key)) for key in self._tables[table])

    def changes(self) -> dict[tuple[str, str], str]:
        """Returns the records that differ, as text: the benchmark tells 250 from 250.0."""
        return {
            (table, key): text
            for (table, key), record in self._changes.items()
            if (text := _spelt(record)) != _spelt(self._tables[table].get(key))
        }


def call(database: Database, tool: Tool, arguments: Record) -> tuple[Database, str]:
    """Returns the database after the call, and the reply. Arguments may be any JSON."""
    draft = database.draft()
    try:
        reply = tool(draft, **copy.deepcopy(arguments))
    except (
        ToolError,
        TypeError,
        ValueError,
        LookupError,
        AttributeError,
        ArithmeticError,
    ) as error:
        return database, f"Error: {error}"
    return draft, reply if isinstance(reply, str) else json.dumps(reply)


def _spelt(record: Record | None) -> str:
    return json.dumps(record, sort_keys=True)
