"""Reads Qwen and Llama checkpoints in the Hugging Face format, from the hub or a folder."""

from comap_jax.model.huggingface.checkpoint import (
    SMALL_FILES,
    Checkpoint,
    locate,
    read_architecture,
    read_params,
)
from comap_jax.model.huggingface.config import DEFAULTS, FIXED_SETTINGS, architecture
from comap_jax.model.huggingface.generation import unsupported_decoding
from comap_jax.model.huggingface.hub import download
from comap_jax.model.huggingface.weights import (
    EMBEDDING,
    INDEX,
    STORED_TYPES,
    UNEMBEDDING,
    WEIGHTS,
    Tensor,
    param_shapes,
    stored_tensors,
    tensors,
)

__all__ = [
    "DEFAULTS",
    "EMBEDDING",
    "FIXED_SETTINGS",
    "INDEX",
    "SMALL_FILES",
    "STORED_TYPES",
    "UNEMBEDDING",
    "WEIGHTS",
    "Checkpoint",
    "Tensor",
    "architecture",
    "download",
    "locate",
    "param_shapes",
    "read_architecture",
    "read_params",
    "stored_tensors",
    "tensors",
    "unsupported_decoding",
]
