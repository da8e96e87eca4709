"""Imports a whole source, and accounts for each of its records."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from comap_jax import storage
from comap_jax.data.dataset import split_name
from comap_jax.data.demonstrations import play_all
from comap_jax.data.episodes import Episode
from comap_jax.data.importing.files import Entry
from comap_jax.data.importing.formats import Format, format_of
from comap_jax.data.importing.moves import BadRecord
from comap_jax.data.importing.records import Record, read_record
from comap_jax.data.importing.replay import Replay, best_replay
from comap_jax.envs.base import Environment
from comap_jax.errors import EnvFault, shortened

_MESSAGE_LENGTH = 1000  # A message may quote a role, a key or a task id, of any length.
_SHOWN_IN_FULL = 10


class Good(NamedTuple):
    """A record that passed verification, with its episode and the split of its task."""

    entry: Entry
    replay: Replay
    split: str
    unread: Collection[str] = ()


class Bad(NamedTuple):
    """A record that could not be read or verified, with the reason."""

    entry: Entry
    fault: str

    def __str__(self) -> str:
        return f"{self.entry.unit} {self.entry.number}: {self.fault}"


@dataclasses.dataclass(frozen=True)
class Imported:
    """The outcome of an import: every record of the source, as either good or bad."""

    good: list[Good]
    bad: list[Bad]

    def splits(self) -> dict[str, list[Episode]]:
        splits: dict[str, list[Episode]] = {}
        for good in self.good:
            splits.setdefault(good.split, []).append(good.replay.episode)
        return splits

    def remarks(self, min_reward: float = math.inf) -> Iterator[str]:
        """Says which records are not learned from as they stand, and what was not read."""
        groups = collections.defaultdict(list)
        for good in self.good:
            if good.split != "train":
                groups[f"Set aside as {good.split}, and not trained on"].append(good.entry)
            elif is_lost(good.replay.episode, min_reward):
                groups["Not won, and not imitated"].append(good.entry)
            for remark in good.replay.remarks:
                groups[remark].append(good.entry)
        for title, entries in groups.items():
            yield f"{title}: {len(entries)} ({positions(entries)})."
        if unread := collections.Counter(name for good in self.good for name in good.unread):
            listed = ", ".join(f"{name} ({count})" for name, count in sorted(unread.items()))
            yield f"Not read, in so many records: {shortened(listed, _MESSAGE_LENGTH)}."

    def faults(self, source: storage.Location) -> str:
        """Names every bad record, and the faults of the first ones."""
        lines = [f"Bad records: {len(self.bad)} of {len(self.bad) + len(self.good)}."]
        lines += [f"{source}, {bad}" for bad in self.bad[:_SHOWN_IN_FULL]]
        if rest := self.bad[_SHOWN_IN_FULL:]:
            lines.append(f"And {positions([bad.entry for bad in rest])}.")
        return "\n".join(lines)


def is_lost(episode: Episode, min_reward: float) -> bool:
    return not episode.success and episode.reward < min_reward


def replayed(episode_format: Format, record: Record) -> tuple[Replay, str]:
    """Returns the record as its game plays it, and the split of its task."""
    replay = best_replay(episode_format, record, episode_format.candidates(record))
    return replay, episode_format.split(replay.episode.task_id)


def import_entries(
    entries: Sequence[Entry],
    env: Environment,
    verify: Callable[[Format, Record], tuple[Replay, str]] = replayed,
) -> Imported:
    """A simulator that fails twice on one record ends the import: the record is not at fault."""
    episode_format = format_of(env)

    def once(entry: Entry) -> Good | Bad:
        try:
            replay, split = verify(episode_format, record := read_record(entry.value))
        except BadRecord as fault:
            return Bad(entry, shortened(str(fault), _MESSAGE_LENGTH))
        return Good(entry, replay, split_name(split), record.unread)

    def twice(entry: Entry) -> Good | Bad:
        try:
            return once(entry)
        except EnvFault:
            return once(entry)

    results = play_all(env, twice, entries, "checking episodes")
    return Imported(
        [result for result in results if isinstance(result, Good)],
        [result for result in results if isinstance(result, Bad)],
    )


def positions(entries: Sequence[Entry]) -> str:
    """Writes, for example, `lines 2, 5-9`."""
    runs = itertools.groupby(enumerate(entries), key=lambda pair: pair[1].number - pair[0])
    numbers = ([entry.number for _, entry in run] for _, run in runs)
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in numbers)
    return f"{entries[0].unit}{'s' if entries[1:] else ''} {spans}"
