"""Writes the weights that the sides share, where the model's own folder will not do."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy
import torch
import transformers

from comap_jax.model import huggingface
from comap_jax.model.architecture import Architecture
from comap_jax.model.names import local_folder


def random_like(name: str, folder: Path) -> Path:
    """A model's shapes and tokenizer with random weights. Its own weights are not downloaded."""
    if not folder.exists():
        small = [file for file in huggingface.SMALL_FILES if file != huggingface.INDEX]
        source = local_folder(name) or huggingface_hub.snapshot_download(name, allow_patterns=small)
        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(source)
        _save(transformers.AutoModelForCausalLM.from_config(config), Path(source), folder)
    return folder


def as_qwen3(checkpoint: huggingface.Checkpoint, folder: Path) -> Path:
    """For a peer that only runs Qwen3: a Llama's weights, with unit norms on queries and keys."""
    if checkpoint.arch.qk_norm:
        return checkpoint.folder
    if checkpoint.arch.qkv_bias:
        raise ValueError("A Qwen3 has no place for Qwen2's biases.")
    if not folder.exists():
        llama = transformers.AutoModelForCausalLM.from_pretrained(checkpoint.folder)
        fields = llama.config.to_dict().keys() & transformers.Qwen3Config().to_dict().keys()
        settings = {key: getattr(llama.config, key) for key in fields - {"model_type"}}
        qwen = transformers.AutoModelForCausalLM.from_config(transformers.Qwen3Config(**settings))
        qwen.load_state_dict(llama.state_dict(), strict=False)
        _save(qwen, checkpoint.folder, folder)
    return folder


def adapters(arch: Architecture, roles: tuple[str, ...], rank: int, file: Path) -> Path:
    """A head and adapters for each role, none of them zero, keyed by `role/collection/path`."""
    rng = np.random.default_rng(0)
    shapes: dict[str, tuple[int, ...]] = {"head/weight": (arch.width,), "head/bias": ()}
    for tensor in huggingface.tensors(arch).values():
        if (module := tensor.path.removesuffix("/kernel")) != tensor.path:
            outputs, inputs = tensor.shape
            shapes |= {f"lora/{module}/a": (inputs, rank), f"lora/{module}/b": (rank, outputs)}
    values = {
        f"{role}/{name}": rng.normal(0, 0.01, shape).astype(np.float32)
        for role in roles
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(values, file)
    return file


def _save(model: transformers.PreTrainedModel, tokenizer: Path, folder: Path) -> None:
    partial = folder.with_suffix(".partial")
    model.save_pretrained(partial)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(partial)
    shutil.move(partial, folder)
