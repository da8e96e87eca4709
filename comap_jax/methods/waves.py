"""Shares a phase's episodes between hosts, and keeps those that are finished.

A host plays its share in waves, each from empty caches. Rounding depends on which episodes share
a batch, so a wave is saved whole or played again: a resumed run then equals an unbroken one.
"""

import contextlib
import gzip
import zlib
from collections.abc import Callable, Sequence
from typing import Generic

import jax
import msgspec

from comap_jax import storage
from comap_jax.errors import Stopped, UserError
from comap_jax.inference.requests import Costs, T
from comap_jax.training import hosts, stopping
from comap_jax.workdir import FORMAT_VERSION


class Wave(msgspec.Struct, Generic[T]):
    results: dict[int, T]
    """By the episode's index in its phase."""
    costs: Costs
    seconds: float
    format_version: int = FORMAT_VERSION
    faults: dict[int, str] = {}
    """The cause, for each episode whose game failed twice."""
    counts: dict[str, int] = {}
    """What the environment counted meanwhile."""


def read(folder: storage.Location | None, kind: type[T]) -> list[Wave[T]]:
    files = folder.glob("*.gz") if folder and storage.exists(folder) else ()
    return [_unpack(storage.read(file), kind, str(file)) for file in files]


def play_the_rest(
    saved: Sequence[Wave[T]],
    count: int,
    size: int,
    play: Callable[[Sequence[int]], Wave[T]],
    folder: storage.Location | None,
    kind: type[T],
) -> list[Wave[T]]:
    """Returns, on every host, waves that hold each of `count` episodes once."""
    done = {index for wave in saved for index in (*wave.results, *wave.faults)}
    share = range(jax.process_index(), count, jax.process_count())
    packed = []
    with contextlib.suppress(Stopped):  # The others are told, below.
        for start in range(0, len(share), size):
            if indices := [index for index in share[start : start + size] if index not in done]:
                packed.append(gzip.compress(msgspec.msgpack.encode(play(indices)), compresslevel=1))
                if folder:
                    storage.replace(folder / f"{indices[0]}.msgpack.gz", packed[-1])
    stopping.stop_if_asked()

    messages = hosts.gather(msgspec.msgpack.encode(packed))
    return [
        *saved,
        *(_unpack(data, kind, "A wave") for m in messages for data in msgspec.msgpack.decode(m)),
    ]


def _unpack(data: bytes, kind: type[T], source: str) -> Wave[T]:
    try:
        wave = msgspec.msgpack.decode(gzip.decompress(data), type=Wave[kind])  # type: ignore[valid-type]
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise UserError(f"{source} is damaged ({error}). Delete it to play it again.") from error
    if wave.format_version != FORMAT_VERSION:
        raise UserError(f"{source} has format version {wave.format_version}, not {FORMAT_VERSION}.")
    return wave
