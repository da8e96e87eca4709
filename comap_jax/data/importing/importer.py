"""Imports a whole source, and accounts for each of its records."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from comap_jax.data.dataset import split_name
from comap_jax.data.demonstrations import play_all
from comap_jax.data.episodes import Episode
from comap_jax.data.importing.dialects import Dialect, dialect_of
from comap_jax.data.importing.files import Entry
from comap_jax.data.importing.records import BadRecord, read_record
from comap_jax.data.importing.replay import Replay, best_replay
from comap_jax.envs.base import Environment
from comap_jax.errors import EnvFault, shortened

_FAULT_LENGTH = 1000  # A fault may quote a role or a task id, of any length.


class Good(NamedTuple):
    entry: Entry
    replay: Replay
    split: str
    also_evaluated: bool
    """Whether the benchmark has this training task in another split too."""


class Bad(NamedTuple):
    entry: Entry
    fault: str

    def __str__(self) -> str:
        return f"{self.entry.unit} {self.entry.number}: {self.fault}"


_REMARKS: dict[str, Callable[[Good], bool]] = {
    "Trained on, but also evaluated by the benchmark's own splits": lambda g: g.also_evaluated,
    "Not won (in train they are imitated all the same)": lambda g: not g.replay.episode.success,
    "Won early, and cut there": lambda good: good.replay.cut,
    "Recorded with other observations than the game gives": lambda good: good.replay.corrected,
}


@dataclasses.dataclass(frozen=True)
class Imported:
    good: list[Good]
    bad: list[Bad]

    def splits(self) -> dict[str, list[Episode]]:
        splits: dict[str, list[Episode]] = {}
        for good in self.good:
            splits.setdefault(good.split, []).append(good.replay.episode)
        return splits

    def remarks(self) -> Iterator[str]:
        """Says which records were set aside, and which deserve a look."""
        groups = {
            f"Set aside as {split}, and not trained on": [g for g in self.good if g.split == split]
            for split in self.splits()
            if split != "train"
        }
        groups |= {title: list(filter(applies, self.good)) for title, applies in _REMARKS.items()}
        for title, group in groups.items():
            if group:
                yield f"{title}: {len(group)} ({positions([good.entry for good in group])})."


def import_entries(entries: Sequence[Entry], env: Environment) -> Imported:
    """A simulator that fails twice on one record ends the import: the record is not at fault."""
    dialect = dialect_of(env)

    def play(entry: Entry) -> Good | Bad:
        try:
            return _import(entry, dialect)
        except EnvFault:
            return _import(entry, dialect)

    results = play_all(env, play, entries, "replaying")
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


def _import(entry: Entry, dialect: Dialect) -> Good | Bad:
    try:
        record = read_record(entry.value)
        replay = best_replay(dialect, record, dialect.candidates(record))
    except BadRecord as fault:
        return Bad(entry, shortened(str(fault), _FAULT_LENGTH))
    split = split_name(dialect.split(task := replay.episode.task_id))
    return Good(entry, replay, split, split == "train" and set(dialect.splits[task]) != {"train"})
