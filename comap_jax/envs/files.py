"""Reads a benchmark's text and JSON files, as users save them: compressed or not, BOM or not."""

import lzma
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec
import xopen

from comap_jax.errors import UserError

T = TypeVar("T")
MAX_CHARACTERS = 2**30
_COMPRESSED = "", ".gz", ".xz"


def find(folder: Path, name: str) -> Path | None:
    """Returns the file of that name, or its compressed form."""
    return next(filter(Path.is_file, (folder / f"{name}{end}" for end in _COMPRESSED)), None)


def read_text(path: Path) -> str:
    try:
        with xopen.xopen(path, encoding="utf-8-sig", threads=0) as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {path} as UTF-8 text: {error}") from error
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{path} has more than {MAX_CHARACTERS:,} characters, which is the limit.")
    return text


def read_json(path: Path, kind: type[T]) -> T:
    return _decode(read_text(path), kind, str(path))


def read_lines(path: Path, kind: type[T]) -> list[T]:
    """Reads one JSON value from each line that is not blank."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [_decode(line, kind, f"{path}, line {n}") for n, line in lines if line.strip()]


def _decode(text: str, kind: type[T], place: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"Cannot read {place}: {error}") from error
