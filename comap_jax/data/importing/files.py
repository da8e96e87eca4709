"""Splits a source into records: a JSON list, JSON Lines, or a dataset."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from comap_jax import storage
from comap_jax.data import dataset
from comap_jax.errors import UserError

MAX_BYTES = 512 * 2**20

_OPENS_A_DOCUMENT = re.compile(r"\[.*|\{")


class Entry(NamedTuple):
    """A record, and where it is, such as line 7. If it is not JSON, `value` is the error."""

    unit: str
    number: int
    value: Any


def read_entries(path: storage.Location) -> list[Entry]:
    entries = _from_dataset(path) if dataset.is_folder(path) else _from_text(path, _text(path))
    if not entries:
        raise UserError(f"{path} holds no records.")
    return entries


def _from_dataset(folder: storage.Location) -> list[Entry]:
    splits = dataset.read_metadata(folder).episodes
    episodes = [episode for split in splits for episode in dataset.read(folder, split)]
    return [Entry("episode", n, episode.to_json()) for n, episode in enumerate(episodes, start=1)]


def _text(path: storage.Location) -> str:
    try:
        data = storage.read_at_most(path, MAX_BYTES)
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8 text: {error.reason}.") from error


def _from_text(path: storage.Location, text: str) -> list[Entry]:
    whole = _parse(text)
    if isinstance(whole, list) and not _is_conversation(whole):
        return [Entry("record", number, value) for number, value in enumerate(whole, start=1)]
    lines = list(_lines(text))
    entries = [Entry("line", number, _parse(line)) for number, line in lines]
    if entries and isinstance(entries[0].value, Exception):
        if not isinstance(whole, Exception):
            return [Entry("record", 1, whole)]
        if _OPENS_A_DOCUMENT.fullmatch(lines[0][1]):
            raise UserError(f"{path} is not valid JSON: {whole}.")
    return entries


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line := line.lstrip("\ufeff").strip():  # Files that were joined have marks inside.
            yield number, line


def _is_conversation(value: list[Any]) -> bool:
    return bool(value) and all(isinstance(v, dict) and {"role", "from"} & v.keys() for v in value)


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        return error
