"""Lets stored demonstrations into a run: of its own games, and with no held-out task unnoticed."""

import collections
import dataclasses
import functools
import sys
from collections.abc import Sequence

from comap_jax import storage
from comap_jax.data import dataset
from comap_jax.data.episodes import Episode, read_episodes
from comap_jax.data.importing.dialects import Dialect, dialect_of
from comap_jax.data.importing.records import excerpt
from comap_jax.envs.base import Environment
from comap_jax.errors import SURROGATE, UserError

_OPENINGS_COMPARED = 3


def training_episodes(path: storage.Location, env: Environment) -> list[Episode]:
    """Returns a dataset's `train` split, or all of a file of episodes."""
    if not dataset.is_folder(path):
        episodes = [_as_text(episode, path) for episode in read_episodes(path)]
        dialect = dialect_of(env)
        if held := _outside_train([e for e in episodes if e.task_id in dialect.splits], dialect):
            _warn(
                f"{path} has episodes of held-out tasks ({held}), and they are trained on. "
                "--mode=data --source=FILE sets them aside."
            )
        return episodes

    metadata = dataset.read_metadata(path)
    if metadata.env != env.name:
        raise UserError(f"{path} holds episodes of {metadata.env}, but the run plays {env.name}.")
    if metadata.rules != dataset.rules_of(env):
        raise _outdated(path, f"was built for another grammar or other rules of {env.name}")
    if not (episodes := dataset.read(path, "train")):
        raise UserError(f"{path} has no training episodes, only: {', '.join(metadata.episodes)}.")
    dialect = dialect_of(env)
    if held := _outside_train(episodes, dialect):
        raise _outdated(path, f"trains on tasks that are not this run's training tasks ({held})")
    for episode in episodes[:: -(-len(episodes) // _OPENINGS_COMPARED)]:
        if not dialect.same_task(episode.initial_observation, dialect.opening(episode.task_id)):
            raise UserError(
                f"{path} was built from other games: {excerpt(episode.task_id)} is another task "
                "in this run. Use the `env` settings that it was built with."
            )
    return episodes


def _as_text(episode: Episode, path: storage.Location) -> Episode:
    texts = [text for s in episode.steps for text in (s.action, s.observation, s.thought or "")]
    if not SURROGATE.search("".join([episode.initial_observation, *texts])):
        return episode
    _warn(f"{path} has lone surrogates, and each is read as '?'.")
    mend = functools.partial(SURROGATE.sub, "?")
    steps = tuple(
        dataclasses.replace(
            step,
            action=mend(step.action),
            observation=mend(step.observation),
            thought=step.thought and mend(step.thought),
        )
        for step in episode.steps
    )
    opening = mend(episode.initial_observation)
    return Episode(episode.task_id, episode.success, episode.reward, opening, steps)


def _outside_train(episodes: Sequence[Episode], dialect: Dialect) -> str:
    counts = collections.Counter(dialect.split(episode.task_id) for episode in episodes)
    return ", ".join(f"{count} in {split}" for split, count in counts.items() if split != "train")


def _outdated(path: storage.Location, cause: str) -> UserError:
    return UserError(
        f"{path} {cause}. Replay it under this run's config: "
        f"--mode=data --source={path} --output=NEW"
    )


@functools.cache  # A run reads its demonstrations more than once.
def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)
