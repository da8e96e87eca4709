"""Lets stored demonstrations into a run: those of its training tasks, and wins for imitation."""

import collections
import dataclasses
import functools
import math
import sys
import weakref
from typing import Any, NamedTuple

from comap_jax import storage
from comap_jax.data import dataset
from comap_jax.data.episodes import Episode, amended
from comap_jax.data.importing.files import Entry, read_entries
from comap_jax.data.importing.formats import UNLISTED, Format, format_of
from comap_jax.data.importing.importer import Good, Imported, import_entries, is_lost, replayed
from comap_jax.data.importing.moves import BadRecord, excerpt
from comap_jax.data.importing.records import Record
from comap_jax.data.importing.replay import Replay, best_replay
from comap_jax.envs.base import Environment
from comap_jax.errors import UserError

_OPENINGS_COMPARED = 3


class Admitted(NamedTuple):
    """The stored episodes that a run may learn from, with counts of what was kept and left out."""

    episodes: list[Episode]
    counts: dict[str, Any]
    """For a run's results: episodes `trained_on`, those `not_imitated`, and those `left_out`."""


_latest: weakref.WeakKeyDictionary[Environment, tuple[int, Admitted]] = weakref.WeakKeyDictionary()
"""A run asks for its demonstrations several times, and checking them starts games."""


def training_episodes(
    path: storage.Location,
    env: Environment,
    min_reward: float | None = None,
    unlisted: bool = False,
) -> list[Episode]:
    """Returns the episodes that `admit` lets in."""
    return list(admit(path, env, min_reward, unlisted).episodes)


def admit(
    path: storage.Location,
    env: Environment,
    min_reward: float | None = None,
    unlisted: bool = False,
) -> Admitted:
    """Reads a file or a dataset, and says on stderr what is left out.

    Args:
        path: Where it is.
        env: The run's environment.
        min_reward: The reward from which an episode that was not won is imitated. The steps of
            the others are marked `random`.
        unlisted: Whether episodes of tasks that are in no split count as training episodes.
    """
    metadata = _metadata(path, env) if dataset.is_folder(path) else None
    if metadata:
        episodes = enumerate(dataset.read(path, "train"), start=1)
        entries = [Entry("episode", number, episode) for number, episode in episodes]
    else:
        entries = read_entries(path)
    key = hash(repr((path, metadata, entries, min_reward, unlisted)))
    if env in _latest and _latest[env][0] == key:
        return _latest[env][1]

    good = _of_dataset(path, env, entries) if metadata else _of_file(path, env, entries, unlisted)
    if unlisted:
        good = [g._replace(split="train") if g.split == UNLISTED else g for g in good]
    if metadata and metadata.source == dataset.EXPERT:  # Its steps are right, though it ran out.
        min_reward = -math.inf
    admitted = _select(path, good, metadata, math.inf if min_reward is None else min_reward)
    _latest[env] = key, admitted
    return admitted


def _select(
    path: storage.Location, good: list[Good], metadata: dataset.Metadata | None, min_reward: float
) -> Admitted:
    left_out = collections.Counter(each.split for each in good)
    if metadata:
        left_out += collections.Counter({**metadata.episodes, "bad": len(metadata.skipped)})
    del left_out["train"]
    if not (episodes := [each.replay.episode for each in good if each.split == "train"]):
        others = ", ".join(f"{count} in {split}" for split, count in left_out.items())
        raise UserError(
            f"{path} has no training episodes, only held-out ones: {others}. An episode that "
            "opens like a held-out task needs the `task_id` of its training task."
        )
    for remark in Imported(good, []).remarks(min_reward):
        print(f"warning: {path}: {remark}", file=sys.stderr)
    episodes = [_unimitated(e) if is_lost(e, min_reward) else e for e in episodes]
    unimitated = sum(all(step.random for step in episode.steps) for episode in episodes)
    counts = {"trained_on": len(episodes), "not_imitated": unimitated, "left_out": dict(left_out)}
    return Admitted(episodes, counts)


def _unimitated(episode: Episode) -> Episode:
    if all(step.random for step in episode.steps):
        return episode
    steps = tuple(dataclasses.replace(step, random=True) for step in episode.steps)
    return Episode(episode.task_id, False, episode.reward, episode.initial_observation, steps)


def _of_file(
    path: storage.Location, env: Environment, entries: list[Entry], unlisted: bool
) -> list[Good]:
    imported = import_entries(entries, env, functools.partial(_verify, unlisted=unlisted))
    if imported.bad:
        raise UserError(
            f"{imported.faults(path)}\n--mode=data --skip_bad builds a dataset of any good ones, "
            "and data.unlisted admits episodes of tasks that you made yourself."
        )
    return imported.good


def _verify(episode_format: Format, record: Record, unlisted: bool) -> tuple[Replay, str]:
    """A whole episode is taken as it is written, since its game need not repeat itself."""
    if not (episode := record.episode):
        return replayed(episode_format, record)
    if unlisted and record.success is not None and not episode_format.held_out_like(record):
        return Replay(episode), episode_format.split(episode.task_id)
    try:
        task = episode_format.identify(record)
    except BadRecord as fault:
        raise BadRecord(f"It is not of this run's games. {fault}") from fault
    if record.success is None and episode_format.split(task) in ("train", UNLISTED):
        try:
            played = best_replay(episode_format, record, [task]).episode
        except BadRecord as fault:
            raise BadRecord(f"It has no `success`, and a replay cannot tell. {fault}") from fault
        episode = amended(episode, episode.task_id, played.success, played.reward)
    return Replay(episode), episode_format.split(task)


def _metadata(path: storage.Location, env: Environment) -> dataset.Metadata:
    metadata = dataset.read_metadata(path)
    if metadata.env != env.name:
        raise UserError(f"{path} holds episodes of {metadata.env}, but the run plays {env.name}.")
    if metadata.rules != dataset.rules_of(env):
        raise UserError(
            f"{path} was built for another grammar or other rules of {env.name}. Replay it under "
            f"this run's config: --mode=data --source={path} --output=NEW"
        )
    return metadata


def _of_dataset(path: storage.Location, env: Environment, entries: list[Entry]) -> list[Good]:
    """A replay gave these episodes their ids, so a few show whether the games are the same."""
    episode_format = format_of(env)
    good = [Good(e, Replay(e.value), episode_format.split(e.value.task_id)) for e in entries]
    listed = [each.replay.episode for each in good if each.split != UNLISTED]
    for episode in listed[:: math.ceil(len(listed) / _OPENINGS_COMPARED) or 1]:
        opening = episode_format.opening(episode.task_id)
        if opening and not episode_format.same_task(episode.initial_observation, opening):
            raise UserError(
                f"{path} was built from other games: {excerpt(episode.task_id)} is another task "
                "in this run. Use the `env` settings that it was built with."
            )
    return good
