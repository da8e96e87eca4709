"""Reads the level files in a data folder: RAGEN's JSON lines, and text such as Boxoban's."""

import itertools
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec
from xopen import xopen

from comap_jax.envs.puzzles.board import Board
from comap_jax.errors import UserError, explained

MAX_CHARACTERS, MAX_LEVELS, MAX_SIZE = 2**24, 100_000, 32
"""Of one file once it is unpacked, of a folder, and of a board's side."""

_NAME = re.compile(r"([^.].*)\.(jsonl|txt)(?:\.gz|\.xz)?", re.IGNORECASE)


class _Row(msgspec.Struct):
    grid: str


_decode = msgspec.json.Decoder(_Row).decode


def read_folder(
    data_dir: str | Path, read: Callable[[str], Board], notation: Mapping[int, int]
) -> dict[str, list[Board]]:
    """Returns each file's levels, by its name without suffixes.

    `read` raises `ValueError` for a bad level. `notation` translates a text file's symbols.
    """
    folder = Path(data_dir).expanduser().absolute()
    with explained(f"Cannot read the folder of levels {folder}"):
        names = [name for path in sorted(folder.iterdir()) if (name := _NAME.fullmatch(path.name))]
    if not names:
        raise UserError(f"{folder} holds no .jsonl or .txt file of levels, plain, .gz or .xz.")
    found: dict[str, list[Board]] = {}
    count = itertools.count(1)
    for name in names:
        path, levels = folder / name[0], []
        if name[1] in found:
            raise UserError(f"Two files in {folder} would be the split {name[1]!r}. Keep one.")
        is_json = name[2].lower() == "jsonl"
        for line, entry in _entries(_text(path), is_json):
            if next(count) > MAX_LEVELS:
                raise UserError(f"{folder} holds more than {MAX_LEVELS:,} levels, the limit.")
            try:
                grid = _decode(entry).grid if is_json else entry.translate(notation)
                levels.append(read(_within_size(grid)))
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise UserError(f"Bad level in {path}, line {line}: {error}.") from error
        if not levels:
            raise UserError(f"{path} holds no levels.")
        found[name[1]] = levels
    return found


def _text(path: Path) -> str:
    with explained(f"Cannot read {path}"), path.open("rb") as raw:
        try:
            with xopen(raw, "rt", encoding="utf-8-sig", threads=0) as file:
                text = file.read(MAX_CHARACTERS + 1)
        except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
            raise UserError(f"Cannot read {path}: {error}") from error
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{path} has more than {MAX_CHARACTERS:,} characters, the limit.")
    return text


def _entries(text: str, is_json: bool) -> Iterator[tuple[int, str]]:
    """Yields each level's first line number and its text. Blank lines and `;` lines part them."""
    lines = enumerate(map(str.rstrip, text.split("\n")), 1)
    for is_level, group in itertools.groupby(lines, lambda line: line[1][:1] not in ("", ";")):
        if is_level and is_json:
            yield from group
        elif is_level:
            numbers, rows = zip(*group, strict=True)
            yield numbers[0], "\n".join(rows)


def _within_size(grid: str) -> str:
    rows = grid.strip().splitlines()
    if max(map(len, [rows, *rows])) > MAX_SIZE:
        raise ValueError(f"it has more than {MAX_SIZE} rows or columns, the limit")
    return "\n".join(rows)
