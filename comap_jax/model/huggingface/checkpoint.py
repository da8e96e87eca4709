"""Finds a checkpoint in a folder or on the hub, and loads its weights onto the devices."""

import dataclasses
import glob
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.sharding import Mesh

from comap_jax.errors import UserError
from comap_jax.model import sharding
from comap_jax.model.architecture import Architecture
from comap_jax.model.huggingface.config import architecture, read_config, read_stop_ids
from comap_jax.model.huggingface.weights import (
    EMBEDDING,
    INDEX,
    UNEMBEDDING,
    read_tensor,
    tensor_files,
    tensors,
    weight_files,
)
from comap_jax.model.names import local_folder

SMALL_FILES = (
    "config.json",
    "generation_config.json",
    INDEX,
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A checked checkpoint on disk. `revision` is the hub's commit, or None for a plain folder."""

    folder: Path
    revision: str | None
    arch: Architecture
    stop_ids: tuple[int, ...]


def locate(name: str, revision: str | None = None) -> Checkpoint:
    """Finds a folder or downloads a hub id, and checks that the model can be loaded.

    An unsupported model is refused before its weights are downloaded.
    """
    local = local_folder(name)
    on_hub, folder = local is None, local or download(name, revision, list(SMALL_FILES))
    config = read_config(folder)
    arch = architecture(config)
    if on_hub:
        download(name, folder.name, [glob.escape(file) for file in weight_files(folder)])

    files = tensor_files(folder, arch)
    if arch.tied_embeddings and UNEMBEDDING in files:
        # As in transformers, a stored head that differs from the embedding overrules the config.
        embedding, head = (read_tensor(files[table], table) for table in (EMBEDDING, UNEMBEDDING))
        arch = dataclasses.replace(arch, tied_embeddings=np.array_equal(embedding, head))
    return Checkpoint(folder, folder.name if on_hub else None, arch, read_stop_ids(folder, config))


def read_architecture(name: str, revision: str | None = None) -> Architecture:
    """Needs only the model's config.json."""
    folder = local_folder(name) or download(name, revision, ["config.json"])
    return architecture(read_config(folder))


def read_params(checkpoint: Checkpoint, dtype: str, mesh: Mesh | None = None) -> dict[str, Any]:
    """Returns the `params` collection of `Transformer`. The host holds one tensor at a time.

    On a mesh, each device is sent only its own shard.
    """
    files = tensor_files(checkpoint.folder, checkpoint.arch)
    params = {}
    for name, tensor in tensors(checkpoint.arch).items():
        stored = read_tensor(files[name], name).astype(dtype, copy=False)
        stored = stored.T if tensor.path.endswith("kernel") else stored
        if mesh is None:
            value = jnp.asarray(stored)
        else:
            where = sharding.of_weight(mesh, tensor.path.split("/"), stored.shape)
            value = jax.make_array_from_callback(stored.shape, where, stored.__getitem__)
        params[tensor.path] = value.block_until_ready()
    return traverse_util.unflatten_dict(params, sep="/")


def download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Returns the snapshot's folder, whose name is its commit."""
    try:
        snapshot = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=patterns
        )
    except (OSError, huggingface_hub.errors.HFValidationError) as error:
        at = f" at revision {revision}" if revision else ""
        raise UserError(
            f"{name!r} is not a folder, and could not be fetched{at} from the Hugging Face hub. "
            "Check the name, the connection and your access, or give a downloaded folder.\n"
            f"{type(error).__name__}: {str(error).partition(os.linesep)[0]}"
        ) from error
    return Path(snapshot)
