"""Splits a source into records: JSON or Parquet, compressed or not, or a dataset."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from xopen import xopen

from comap_jax import storage
from comap_jax.data import dataset
from comap_jax.data.episodes import MAX_BYTES, check_size, reading
from comap_jax.errors import UserError

_PARQUET = b"PAR1"
_BYTES_AT_ONCE = 2**20
_ROWS_AT_ONCE = 64
_BYTES_OF_A_VALUE = 8
_OPENS_A_DOCUMENT = re.compile(r"\[.*|\{")
_GAP = re.compile(r"[\s\ufeff]*")  # Files that were joined have byte-order marks inside.


class Entry(NamedTuple):
    """A record, and where it is, such as line 7. If it is not JSON, `value` is the error."""

    unit: str
    number: int
    value: Any


def read_entries(path: storage.Location) -> list[Entry]:
    if dataset.is_folder(path):
        splits = dataset.read_metadata(path).episodes
        episodes = [episode for split in splits for episode in dataset.read(path, split)]
        entries = _numbered("episode", [episode.to_json() for episode in episodes])
    elif (data := _expanded(path)).startswith(_PARQUET):
        entries = _numbered("row", _rows(path, data))
    else:
        entries = _from_json(path, _text(path, data))
    if not entries:
        raise UserError(f"{path} holds no records.")
    return entries


def _numbered(unit: str, values: list[Any]) -> list[Entry]:
    return [Entry(unit, number, value) for number, value in enumerate(values, start=1)]


def _expanded(path: storage.Location) -> bytes:
    """Decompresses a file. A first pass measures it, and keeps nothing."""
    with reading(path):
        data = storage.read_at_most(path, MAX_BYTES)
    size = 0
    for block in _blocks(path, data):
        check_size(path, size := size + len(block))
    return b"".join(_blocks(path, data))


def _blocks(path: storage.Location, data: bytes) -> Iterator[bytes]:
    try:
        with xopen(io.BytesIO(data), "rb", threads=0) as file:
            while block := file.read(_BYTES_AT_ONCE):
                yield block
    except Exception as error:  # Each codec has its own class.
        raise UserError(f"{path} cannot be decompressed: {error}") from error


def _rows(path: storage.Location, data: bytes) -> list[dict[str, Any]]:
    """Reads Parquet. Its metadata bounds the pages, and a first pass the values that repeat."""
    import pyarrow as pa  # It is slow to import.
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        check_size(path, sum(chunk.total_uncompressed_size for chunk in chunks))
        check_size(path, sum(chunk.num_values for chunk in chunks) * _BYTES_OF_A_VALUE)
        size = 0
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            check_size(path, size := size + batch.nbytes)
        return [row for batch in file.iter_batches(_ROWS_AT_ONCE) for row in batch.to_pylist()]
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is not valid Parquet: {error}") from error


def _text(path: storage.Location, data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8 text: {error.reason}.") from error


def _from_json(path: storage.Location, text: str) -> list[Entry]:
    """Reads values one after another. In JSON Lines, a damaged line spares the others."""
    try:
        entries = list(_values(text))
    except (ValueError, RecursionError) as error:
        lines = [line.lstrip("\ufeff").strip() for line in text.split("\n")]
        entries = [Entry("line", n, _parse(line)) for n, line in enumerate(lines, start=1) if line]
        first = next(filter(None, lines))
        if isinstance(entries[0].value, Exception) and _OPENS_A_DOCUMENT.fullmatch(first):
            raise UserError(f"{path} is not valid JSON: {error}.") from error
    if all(_holds_records(entry.value) for entry in entries):
        return _numbered("record", [value for entry in entries for value in entry.value])
    return entries


def _values(text: str) -> Iterator[Entry]:
    decode, line, start, end = json.JSONDecoder().raw_decode, 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        value, end = decode(text, start)
        yield Entry("line", line, value)


def _holds_records(value: Any) -> bool:
    """Tells a list of records from a list of messages, which is one record."""
    return isinstance(value, list) and not (
        value and all(isinstance(v, dict) and {"role", "from"} & v.keys() for v in value)
    )


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        return error
