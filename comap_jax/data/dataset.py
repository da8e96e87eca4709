"""Episodes as a tensorflow-datasets dataset, in ArrayRecord files. TensorFlow is not needed."""

import contextlib
import errno
import hashlib
import importlib.util
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from comap_jax import storage
from comap_jax.data.episodes import MAX_BYTES, Episode, Step, check_size, reading
from comap_jax.envs.base import Environment
from comap_jax.errors import UserError, check_version, explained, is_bad_path, missing_extra
from comap_jax.storage import folders

FORMAT_VERSION = 1
EXPERT = "expert"
"""The `source` of a dataset that the built-in expert played."""
_NAME = "comap_episodes"
_METADATA = "metadata.json"
_EPISODES_IN_A_SHARD = 10_000


class Metadata(msgspec.Struct):
    """What TFDS shows as `builder.info.metadata`."""

    format_version: int
    env: str
    rules: str
    """Identifies the environment's commands, which tell ALFWorld's two grammars apart."""
    episodes: dict[str, int]
    """How many each split holds."""
    source: str
    skipped: list[str]
    """The source's bad records, each with its fault."""


class _Versioned(msgspec.Struct):
    format_version: int


def rules_of(env: Environment) -> str:
    return hashlib.sha256(env.instruction.encode()).hexdigest()[:16]


def split_name(split: str) -> str:
    """TFDS puts a split's name into file names, and keeps `all` for itself."""
    return split if re.fullmatch(r"(?!all\Z)\w{1,64}", split, re.ASCII) else "held_out"


def is_folder(path: storage.Location) -> bool:
    """Tells a dataset from a file of episodes."""
    with reading(path):
        return path.is_dir() if isinstance(path, Path) else storage.exists(path / _METADATA)


def check_new(folder: Path) -> None:
    """Raises now what would keep `write` from writing there."""
    _require_extra()
    with _beside(folder):
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise UserError(f"{folder} exists and is not an empty folder. Choose another --output.")
        if folder.is_mount() or folder == Path.cwd():
            raise UserError(f"The dataset cannot replace {folder}. Name a new folder inside it.")


def write(
    folder: Path,
    env: Environment,
    splits: Mapping[str, Sequence[Episode]],
    source: str,
    skipped: Sequence[str] = (),
) -> None:
    """Keeps the order of the episodes. The folder appears whole, or not at all."""
    tfds = _tfds()
    counts = {split: len(episodes) for split, episodes in splits.items()}
    metadata = Metadata(FORMAT_VERSION, env.name, rules_of(env), counts, source, list(skipped))
    with _beside(folder) as partial:
        identity = tfds.core.DatasetIdentity(
            _NAME, tfds.core.Version(f"{FORMAT_VERSION}.0.0"), str(partial), __name__
        )
        info = tfds.core.DatasetInfo(
            builder=identity,
            description=f"Episodes of {env.name}.",
            features=_features(tfds),
            disable_shuffling=True,
        )
        writer = tfds.core.SequentialWriter(info, _EPISODES_IN_A_SHARD, file_format="array_record")
        writer.initialize_splits(list(splits))
        writer.add_examples({split: map(_example, splits[split]) for split in splits})
        writer.close_all()
        (partial / _METADATA).write_bytes(msgspec.json.format(msgspec.json.encode(metadata)))
        for path in *partial.iterdir(), partial:
            storage.sync(path)
        partial.rename(folder)  # It fails if anything has appeared there meanwhile.
        storage.sync(folder.parent)


def read_metadata(folder: storage.Location) -> Metadata:
    with explained(f"Cannot read {folder} as a dataset that --mode=data built"):
        text = storage.read_at_most(folder / _METADATA, MAX_BYTES)
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        check_version(version, FORMAT_VERSION, folder)
        return msgspec.json.decode(text, type=Metadata)
    except msgspec.DecodeError as error:
        raise UserError(f"{folder} is not a dataset that --mode=data built: {error}") from error


def read(folder: storage.Location, split: str) -> list[Episode]:
    """Returns a split's episodes, in the order in which they were written."""
    if not (count := read_metadata(folder).episodes.get(split)):
        return []
    # TFDS's own reader would import any module that the folder's `features.json` names.
    parse = _features(_tfds()).deserialize_example_np
    episodes, size = [], 0
    with reading(folder), folders.fetched(folder) as local:
        try:
            for record in _records(sorted(local.glob(f"{_NAME}-{split}.array_record-*"))):
                check_size(folder, size := size + len(record))
                episodes.append(_episode(parse(record)))
        except UserError:
            raise
        except Exception as error:  # TFDS, ArrayRecord and protobuf each have their own classes.
            raise UserError(f"The dataset in {folder} is damaged: {error}") from error
    if len(episodes) != count:
        raise UserError(
            f"The dataset in {folder} is damaged: {split} has {len(episodes):,} episodes "
            f"of its {count:,}."
        )
    return episodes


def _records(shards: Sequence[Path]) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    for shard in shards:
        with contextlib.closing(ArrayRecordReader(str(shard))) as reader:
            yield from (reader.read() for _ in range(reader.num_records()))


def _require_extra() -> None:
    if not importlib.util.find_spec("tensorflow_datasets"):
        raise missing_extra("A dataset", "data")


def _tfds() -> Any:
    _require_extra()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # Or it would look for the dataset in Google's bucket.
    return tfds


@contextlib.contextmanager
def _beside(folder: Path) -> Iterator[Path]:
    """Yields a hidden, empty folder on the same disk."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as hidden:
            (partial := Path(hidden, "dataset")).mkdir()  # The outer one is private to its owner.
            yield partial
    except (OSError, RuntimeError) as error:  # The second is ArrayRecord's.
        is_the_path = is_bad_path(error) or getattr(error, "errno", None) == errno.ENOTEMPTY
        raise (UserError if is_the_path else OSError)(f"Cannot write {folder}: {error}") from error


def _features(tfds: Any) -> Any:
    kinds = tfds.features
    text, flag = kinds.Text(), kinds.Scalar(dtype=np.bool_)
    step = {"action": text, "observation": text, "thought": text, "random": flag}
    return kinds.FeaturesDict(
        {
            "task_id": text,
            "success": flag,
            "reward": kinds.Tensor(shape=(), dtype=np.float64, encoding="bytes"),  # Else 32 bits.
            "initial_observation": text,
            "steps": kinds.Sequence(step),
        }
    )


def _example(episode: Episode) -> dict[str, Any]:
    return {
        "task_id": episode.task_id,
        "success": episode.success,
        "reward": episode.reward,
        "initial_observation": episode.initial_observation,
        "steps": {
            "action": [step.action for step in episode.steps],
            "observation": [step.observation for step in episode.steps],
            "thought": [step.thought or "" for step in episode.steps],
            "random": [bool(step.random) for step in episode.steps],
        },
    }


def _episode(example: Mapping[str, Any]) -> Episode:
    columns = (example["steps"][key] for key in ("action", "observation", "thought", "random"))
    steps = tuple(
        Step(action.decode(), observation.decode(), thought.decode() or None, bool(random) or None)
        for action, observation, thought, random in zip(*columns, strict=True)
    )
    return Episode(
        example["task_id"].decode(),
        bool(example["success"]),
        float(example["reward"]),
        example["initial_observation"].decode(),
        steps,
    )
