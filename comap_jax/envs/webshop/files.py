"""Finds and reads WebShop's JSON files, plain or gzipped. Nothing here writes."""

import contextlib
import functools
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

from comap_jax.errors import UserError, explained

T = TypeVar("T")

MAX_ENTRY = 2**21
_MARK = re.compile(r"\s*(\S)\s*")
_GZIP_MAGIC = b"\x1f\x8b"


def find(folder: Path, stem: str) -> Path | None:
    paths = folder / f"{stem}.json", folder / f"{stem}.json.gz"
    return next((path for path in paths if path.is_file()), None)


def require(folder: Path, stem: str) -> Path:
    if path := find(folder, stem):
        return path
    raise UserError(f"The WebShop data folder {folder} holds no {stem}.json or {stem}.json.gz.")


def read(path: Path, kind: type[T]) -> T:
    with _opened(path) as file:
        return msgspec.json.decode(file.read(), type=kind)


def stream(path: Path) -> Iterator[Any]:
    """Yields the entries of a list that need not fit in memory.

    It takes what WebShop's `json.load` takes. Streaming libraries refuse a bare NaN.
    """
    decode = json.JSONDecoder().raw_decode
    with _opened(path) as file:
        text, at, expected = "", 0, "["
        for number in itertools.count(1):
            if len(text) - at < MAX_ENTRY and (more := file.read(2 * MAX_ENTRY)):
                text, at = text[at:] + more, 0
            mark = _MARK.match(text, at)
            if not mark or mark[1] not in expected:
                raise ValueError(f"expected a JSON list, with {expected[0]} before entry {number}")
            if mark[1] == "]" or text.startswith("]", mark.end()):
                rest = iter(functools.partial(file.read, MAX_ENTRY), "")
                if text[text.index("]", at) + 1 :].strip() or any(map(str.strip, rest)):
                    raise ValueError("more follows the end of its list. Join lists into one")
                return
            try:
                (entry, at), expected = decode(text, mark.end()), ",]"
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"entry {number} is broken, cut short, or longer than {MAX_ENTRY:,} characters"
                ) from error
            yield entry


def whole(text: str) -> str:
    """Replaces halves of surrogate pairs, which cannot be stored."""
    return text.encode(errors="replace").decode()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    with explained(f"Cannot read {path}"), path.open("rb") as raw:
        try:
            # By content, since browsers unpack a download and leave its name.
            file = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(_GZIP_MAGIC) else raw
            yield io.TextIOWrapper(file, encoding="utf-8-sig")
        except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
            raise UserError(f"Cannot read {path}: {error}") from error
