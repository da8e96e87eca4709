"""Finds a checkpoint in a folder or on the hub, and loads its weights onto the devices."""

import collections
import dataclasses
import glob
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.sharding import Mesh

from comap_jax.model import sharding
from comap_jax.model.architecture import Architecture
from comap_jax.model.huggingface.config import ADAPTER, architecture, read_config
from comap_jax.model.huggingface.generation import read_stop_ids
from comap_jax.model.huggingface.hub import download
from comap_jax.model.huggingface.weights import (
    EMBEDDING,
    INDEX,
    UNEMBEDDING,
    WEIGHTS,
    param_shapes,
    stored_tensors,
    tensors,
    weight_files,
)
from comap_jax.model.names import local_folder

SMALL_FILES = (
    "config.json",
    "generation_config.json",
    ADAPTER,
    INDEX,
    "tokenizer.json",
    "tokenizer.*.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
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
    local, expected = local_folder(name), ["config.json", "tokenizer_config.json"]
    on_hub, folder = local is None, local or download(name, revision, list(SMALL_FILES), expected)
    arch = architecture(read_config(folder))
    if on_hub:
        download(name, folder.name, [WEIGHTS, INDEX])  # A whole file overrules an index.
        shards = weight_files(folder)
        download(name, folder.name, list(map(glob.escape, shards)), expected=shards)

    stored = stored_tensors(folder, arch)
    if arch.tied_embeddings and UNEMBEDDING in stored:
        # As in transformers, a stored head that differs from the embedding overrules the config.
        embedding, head = stored[EMBEDDING].read(), stored[UNEMBEDDING].read()
        arch = dataclasses.replace(arch, tied_embeddings=np.array_equal(embedding, head))
    return Checkpoint(folder, folder.name if on_hub else None, arch, read_stop_ids(folder))


def read_architecture(name: str, revision: str | None = None) -> Architecture:
    """Needs only the model's config.json."""
    folder = local_folder(name) or download(
        name, revision, ["config.json", ADAPTER], ["config.json"]
    )
    return architecture(read_config(folder))


def read_params(checkpoint: Checkpoint, dtype: str, mesh: Mesh | None = None) -> dict[str, Any]:
    """Returns the `params` collection of `Transformer`. The host holds one tensor at a time.

    On a mesh, each device is sent only its own shard.
    """
    files = stored_tensors(checkpoint.folder, checkpoint.arch)
    parts, params = collections.defaultdict(list), {}
    for name, tensor in tensors(checkpoint.arch).items():
        parts[tensor.path].append(files[name])
    for path, shape in param_shapes(checkpoint.arch).items():
        read = [part.read().astype(dtype, copy=False) for part in parts[path]]
        stored = np.stack(read) if len(shape) > read[0].ndim else read[0]
        stored = stored.mT if path.endswith("kernel") else stored
        if mesh is None:
            value = jnp.asarray(stored)
        else:
            where = sharding.of_weight(mesh, path.split("/"), shape)
            value = jax.make_array_from_callback(shape, where, stored.__getitem__)
        params[path] = value.block_until_ready()
    return traverse_util.unflatten_dict(params, sep="/")
