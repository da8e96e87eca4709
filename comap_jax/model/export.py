"""Writes a role in the Hugging Face formats: a whole model, a PEFT adapter and the scalar head.

Everything is float32. An adapter's change to a weight is often smaller than bfloat16's spacing.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
from jaxtyping import Float

from comap_jax.model import huggingface
from comap_jax.model.architecture import Architecture

SHARD_BYTES = 2 * 10**9
Matrix = Float[np.ndarray, "..."]
Read = Callable[[Sequence[str]], dict[str, Matrix]]
"""Returns some of a role's own weights by their paths, such as `lora/layer_0/q/a`."""


@dataclasses.dataclass(frozen=True)
class Lora:
    """How a run adapted `base`, which it held in `dtype`. `name` is its hub id or folder."""

    base: huggingface.Checkpoint
    name: str
    dtype: str
    rank: int
    alpha: float
    dropout: float


def model_bytes(arch: Architecture) -> int:
    return sum(map(_bytes, huggingface.tensors(arch).values()))


def write_weights(folder: Path, arch: Architecture, read: Read, lora: Lora | None) -> None:
    """Writes a role's weights, holding one shard at a time.

    Only the whole model is at the top of the folder: transformers would apply an adapter that it
    found there to weights that hold it already, and some loaders read every safetensors file.
    """
    tensors = huggingface.tensors(arch)
    head = read(["head/weight", "head/bias"])
    linear = {"weight": head["head/weight"][None], "bias": head["head/bias"][None]}
    _save(folder / "head" / "head.safetensors", linear)
    if lora:
        adapters = _adapters(tensors, read)
        _write_adapter(folder / "adapter", lora, adapters)
        _write_shards(folder, tensors, lambda names: _merged(lora, adapters, names))
    else:
        _write_shards(folder, tensors, lambda names: _trained(tensors, read, names))


def model_config(arch: Architecture) -> dict[str, Any]:
    """The inverse of `huggingface.architecture`, in the spelling that transformers 4 reads too."""
    family = "Qwen3" if arch.qk_norm else "Qwen2" if arch.qkv_bias else "Llama"
    scaling = arch.rope_scaling and {"rope_type": "llama3", **dataclasses.asdict(arch.rope_scaling)}
    mixture = arch.mixture and {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "moe_intermediate_size": arch.mlp_width,
        "num_experts": arch.mixture.experts,
        "num_experts_per_tok": arch.mixture.active,
        "norm_topk_prob": arch.mixture.renormalised,
    }
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        # Without it, version 4.57 takes a large tokenizer for Mistral's, and advises changing it.
        "transformers_version": "4.51.0",
        "torch_dtype": "float32",
        "vocab_size": arch.vocab_size,
        "hidden_size": arch.width,
        "intermediate_size": arch.mlp_width,
        "num_hidden_layers": arch.layers,
        "num_attention_heads": arch.heads,
        "num_key_value_heads": arch.kv_heads,
        "head_dim": arch.head_width,
        "hidden_act": "silu",
        "attention_bias": False,
        "tie_word_embeddings": arch.tied_embeddings,
        "rms_norm_eps": arch.norm_epsilon,
        "rope_theta": arch.rope_theta,
        "rope_scaling": scaling,
        "max_position_embeddings": arch.max_positions,
        **(mixture or {}),
    }


def sampling_config(temperature: float, top_p: float) -> dict[str, Any]:
    """Unless `top_k` is 0, transformers samples from the 50 likeliest tokens only."""
    if not temperature:
        return {"do_sample": False}
    return {"do_sample": True, "temperature": temperature, "top_p": top_p, "top_k": 0}


def write_json(path: Path, contents: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(contents, indent=2) + "\n", encoding="utf-8")


def _write_shards(folder: Path, tensors: dict[str, huggingface.Tensor], values: Read) -> None:
    split = huggingface_hub.split_state_dict_into_shards_factory(
        tensors,
        get_storage_size=_bytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=SHARD_BYTES,
    )
    for file, names in split.filename_to_tensors.items():
        _save(folder / file, values(names))
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        write_json(folder / huggingface.INDEX, index)


def _trained(
    tensors: Mapping[str, huggingface.Tensor], read: Read, names: Sequence[str]
) -> dict[str, Matrix]:
    paths = {name: f"params/{tensors[name].path}" for name in names}
    values = read(list(paths.values()))
    found = {}
    for name, path in paths.items():
        value = values[path] if (e := tensors[name].expert) is None else values[path][e]
        found[name] = value.T if path.endswith("kernel") else value
    return found


def _adapters(
    tensors: Mapping[str, huggingface.Tensor], read: Read
) -> dict[str, tuple[Matrix, Matrix]]:
    """Returns PEFT's A and B for each adapted tensor: its change is `B @ A`, scaled."""
    modules = {
        name: f"lora/{tensor.path.removesuffix('/kernel')}"
        for name, tensor in tensors.items()
        if tensor.path.endswith("/kernel")
    }
    values = read([f"{module}/{side}" for module in modules.values() for side in "ab"])
    return {name: (values[f"{m}/a"].T, values[f"{m}/b"].T) for name, m in modules.items()}


def _merged(
    lora: Lora, adapters: Mapping[str, tuple[Matrix, Matrix]], names: Sequence[str]
) -> dict[str, Matrix]:
    files, values = huggingface.stored_tensors(lora.base.folder, lora.base.arch), {}
    for name in names:
        values[name] = files[name].read().astype(lora.dtype, copy=False).astype(np.float32)
        if name in adapters:
            a, b = adapters[name]
            values[name] += (lora.alpha / lora.rank * b) @ a
    return values


def _write_adapter(folder: Path, lora: Lora, adapters: Mapping[str, tuple[Matrix, Matrix]]) -> None:
    weights = {
        f"base_model.model.{name.removesuffix('.weight')}.lora_{side}.weight": matrix
        for name, pair in adapters.items()
        for side, matrix in zip("AB", pair, strict=True)
    }
    _save(folder / "adapter_model.safetensors", weights)
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": lora.name,
        "revision": lora.base.revision,
        "r": lora.rank,
        "lora_alpha": int(lora.alpha) if lora.alpha.is_integer() else lora.alpha,
        "lora_dropout": lora.dropout,
        "target_modules": sorted({name.split(".")[-2] for name in adapters}),
        "bias": "none",
        "inference_mode": True,
    }
    write_json(folder / "adapter_config.json", settings)


def _bytes(tensor: huggingface.Tensor) -> int:
    return 4 * math.prod(tensor.shape)


def _save(path: Path, values: Mapping[str, Matrix]) -> None:
    """safetensors writes an array's memory as it lies, so a transpose must be made real first."""
    path.parent.mkdir(exist_ok=True)
    dense = {name: np.ascontiguousarray(value, np.float32) for name, value in values.items()}
    safetensors.numpy.save_file(dense, path, metadata={"format": "pt"})
    path.chmod(path.parent.stat().st_mode & 0o666)  # It was made readable by its owner alone.
