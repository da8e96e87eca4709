"""Reads every episode of a source, of any split and whether won or lost, to score a model on."""

from comap_jax import storage
from comap_jax.data import dataset
from comap_jax.data.episodes import Episode
from comap_jax.data.importing.files import read_entries
from comap_jax.data.importing.formats import Format
from comap_jax.data.importing.importer import import_entries, replayed
from comap_jax.data.importing.records import Record
from comap_jax.data.importing.replay import Replay
from comap_jax.envs.base import Environment
from comap_jax.errors import UserError


def episodes_by_split(path: storage.Location, env: Environment) -> dict[str, list[Episode]]:
    """A whole episode is taken as it is written. A conversation is played again in its game."""
    if dataset.is_folder(path):
        if (metadata := dataset.read_metadata(path)).env != env.name:
            raise UserError(f"{path} holds episodes of {metadata.env}, not of {env.name}.")
        return {split: dataset.read(path, split) for split in metadata.episodes}
    imported = import_entries(read_entries(path), env, _as_written)
    if imported.bad:
        raise UserError(
            f"{imported.faults(path)}\n--mode=data --skip_bad builds a dataset of any good ones."
        )
    return imported.splits()


def _as_written(episode_format: Format, record: Record) -> tuple[Replay, str]:
    if episode := record.episode:
        return Replay(episode), episode_format.split(episode.task_id)
    return replayed(episode_format, record)
