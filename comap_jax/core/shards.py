"""Shares a phase's episodes between hosts, and keeps those that are finished.

A host plays its share in shards, each from empty caches. Rounding depends on which episodes share
a batch, so a shard is saved whole or played again: a resumed run then equals an unbroken one.
"""

import contextlib
import gzip
import zlib
from collections.abc import Callable, Sequence
from typing import Generic

import jax
import msgspec
from msgspec.msgpack import decode

from comap_jax import storage
from comap_jax.data.episodes import Episode
from comap_jax.errors import Stopped, UserError, check_version
from comap_jax.inference.requests import Costs, T
from comap_jax.training import hosts, stopping

FORMAT_VERSION = 2
"""A shard of an earlier version is played again."""


class RolloutShard(msgspec.Struct, Generic[T]):
    """The episodes that one host has played between two saves."""

    results: dict[int, T]
    """By the episode's index in its phase."""
    costs: Costs
    seconds: float
    format_version: int = FORMAT_VERSION
    faults: dict[int, str] = {}
    """The cause, for each episode whose game failed twice."""
    counts: dict[str, int] = {}
    """What the environment counted meanwhile."""
    samples: dict[str, Episode] = {}
    """An episode of each of a few tasks."""


def read(folder: storage.Location | None, result_type: type[T]) -> list[RolloutShard[T]]:
    """Returns the shards that a phase has saved."""
    files = folder.glob("*.gz") if folder and storage.exists(folder) else ()
    return [s for file in files if (s := _unpack(storage.read(file), result_type, str(file)))]


def run_missing_shards(
    saved: Sequence[RolloutShard[T]],
    count: int,
    size: int,
    play: Callable[[Sequence[int]], RolloutShard[T]],
    folder: storage.Location | None,
    result_type: type[T],
) -> list[RolloutShard[T]]:
    """Returns, on every host, shards that hold each of `count` episodes once."""
    done = {index for shard in saved for index in (*shard.results, *shard.faults)}
    share = range(jax.process_index(), count, jax.process_count())
    packed = []
    with contextlib.suppress(Stopped):  # The others are told, below.
        for start in range(0, len(share), size):
            if indices := [index for index in share[start : start + size] if index not in done]:
                packed.append(gzip.compress(msgspec.msgpack.encode(play(indices)), compresslevel=1))
                if folder:
                    storage.replace(folder / f"{indices[0]}.msgpack.gz", packed[-1])
    stopping.stop_if_asked()

    sent = (data for m in hosts.gather(msgspec.msgpack.encode(packed)) for data in decode(m))
    return [*saved, *filter(None, (_unpack(data, result_type, "A shard") for data in sent))]


def _unpack(data: bytes, result_type: type[T], source: str) -> RolloutShard[T] | None:
    try:
        data = gzip.decompress(data)
        version = decode(data, type=RolloutShard[msgspec.Raw]).format_version
        if version < FORMAT_VERSION:
            return None
        check_version(version, FORMAT_VERSION, source)
        return decode(data, type=RolloutShard[result_type])  # type: ignore[valid-type]
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise UserError(f"{source} is damaged ({error}). Delete it to play it again.") from error
