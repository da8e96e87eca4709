"""Reads a model's config.json, and refuses the settings that `Transformer` does not implement."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from comap_jax.errors import UserError, explained
from comap_jax.model.architecture import Architecture, Llama3Rope, Mixture

ADAPTER = "adapter_config.json"
_ORIGINAL = "original_max_position_embeddings"

# What transformers assumes for a key that config.json leaves out.
_SHARED_DEFAULTS = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "rope_theta": 10_000.0,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "qwen3": {
        **_SHARED_DEFAULTS,
        "vocab_size": 151_936,
        "intermediate_size": 22_016,
        "num_key_value_heads": 32,
        "head_dim": 128,
        "max_position_embeddings": 32_768,
    },
    "qwen3_moe": {
        **_SHARED_DEFAULTS,
        "vocab_size": 151_936,
        "hidden_size": 2048,
        "num_hidden_layers": 24,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": False,
        "num_key_value_heads": 4,
        "head_dim": None,
        "max_position_embeddings": 32_768,
    },
    "qwen2": {
        **_SHARED_DEFAULTS,
        "vocab_size": 151_936,
        "intermediate_size": 22_016,
        "num_key_value_heads": 32,
        "head_dim": None,
        "max_position_embeddings": 32_768,
    },
    "llama": {
        **_SHARED_DEFAULTS,
        "vocab_size": 32_000,
        "intermediate_size": 11_008,
        "num_key_value_heads": None,
        "head_dim": None,
        "max_position_embeddings": 2048,
    },
}

# Settings that change the computation, each with the one value that `Transformer` implements.
FIXED_SETTINGS = {
    "hidden_act": ("activation", "silu"),
    "attention_bias": ("attention bias", False),
    "mlp_bias": ("MLP bias", False),
    "use_sliding_window": ("sliding window", False),
    "quantization_config": ("quantisation", None),
    "is_causal": ("attention mask", True),
    "per_layer_config": ("setting for single layers", None),
    "configuration_files": ("choice of config file", None),
    "transformers_weights": ("choice of weights file", None),
}


def architecture(config: dict[str, Any]) -> Architecture:
    """Translates the contents of a config.json, and refuses what `Transformer` cannot compute."""
    family = config.get("model_type")
    if family not in tuple(DEFAULTS):
        raise _unsupported("architecture", "model_type", family, *DEFAULTS)
    for key, (feature, supported) in FIXED_SETTINGS.items():
        if config.get(key, supported) != supported:
            raise _unsupported(feature, key, config[key], supported)
    for kind in config.get("layer_types") or ():
        if kind != "full_attention":
            raise _unsupported("sliding window", "layer_types", kind, "full_attention")

    config = DEFAULTS[family] | config
    positions = _size(config, "max_position_embeddings")
    # A Llama has neither, but transformers' cache then forgets older tokens while it generates.
    for key in ("sliding_window", "attention_chunk_size") if family == "llama" else ():
        if _size(config, key, if_null=positions) < positions:
            raise _unsupported("sliding window", key, config[key], None)

    width, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    rope_theta, rope_scaling = _rope(config)
    mixture = _mixture(config) if family == "qwen3_moe" else None
    return Architecture(
        vocab_size=_size(config, "vocab_size"),
        width=width,
        mlp_width=_size(config, "moe_intermediate_size" if mixture else "intermediate_size"),
        layers=_size(config, "num_hidden_layers"),
        heads=heads,
        kv_heads=_size(config, "num_key_value_heads", if_null=heads),
        head_width=_size(config, "head_dim", if_null=width // heads),
        qk_norm=family in ("qwen3", "qwen3_moe"),
        qkv_bias=family == "qwen2",
        tied_embeddings=config["tie_word_embeddings"],
        norm_epsilon=_number(config, "rms_norm_eps"),
        rope_theta=rope_theta,
        rope_scaling=rope_scaling,
        max_positions=positions,
        mixture=mixture,
    )


def read_config(folder: Path) -> dict[str, Any]:
    if (folder / ADAPTER).exists():  # transformers applies it, if peft is installed.
        raise UserError(
            f"Unsupported adapter: {folder} holds a PEFT adapter. Merge it with peft's "
            f"merge_and_unload() and save that, or remove {ADAPTER} to use the weights without it."
        )
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a Hugging Face model: it has no config.json.")
    return read_json(folder / "config.json")


def read_json(path: Path) -> dict[str, Any]:
    with explained(f"Cannot read {path}"):
        data = path.read_bytes()
    try:
        contents = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(contents, dict):
        raise UserError(f"Cannot read {path}: it is not a JSON object.")
    return contents


def _unsupported(feature: str, key: str, value: object, *supported: object) -> UserError:
    return UserError(
        f"Unsupported {feature}: the model's config.json sets {key} to {json.dumps(value)}. "
        f"Supported: {', '.join(map(json.dumps, supported))}."
    )


def _size(config: dict[str, Any], key: str, if_null: int | None = None) -> int:
    size = if_null if config.get(key) is None else config[key]
    if not isinstance(size, int) or size < 1:
        raise UserError(f"{key} in the model's config.json must be a positive integer: {size!r}.")
    return size


def _number(config: dict[str, Any], key: str) -> Any:
    if not isinstance(value := config[key], int | float):
        raise UserError(f"{key} in the model's config.json must be a number: {value!r}.")
    return value


def _mixture(config: dict[str, Any]) -> Mixture:
    """transformers 5 saves `num_experts` as `num_local_experts`."""
    for key, supported in ("decoder_sparse_step", 1), ("mlp_only_layers", []):
        if config.get(key) not in (None, supported):
            raise _unsupported("mix of dense layers and experts", key, config[key], supported)
    experts = _size(config, "num_local_experts", if_null=config["num_experts"])
    if (active := _size(config, "num_experts_per_tok")) > experts:
        raise UserError(f"The model's config.json picks {active} of only {experts} experts.")
    return Mixture(experts, active, bool(config["norm_topk_prob"]))


def _rope(config: dict[str, Any]) -> tuple[float, Llama3Rope | None]:
    """Reads transformers 4's `rope_theta` and `rope_scaling`, or 5's `rope_parameters`."""
    rope = {
        "rope_theta": config["rope_theta"],
        "partial_rotary_factor": config.get("partial_rotary_factor"),
        _ORIGINAL: config["max_position_embeddings"],
        **(config.get("rope_scaling") or config.get("rope_parameters") or {}),
        **({_ORIGINAL: config[_ORIGINAL]} if _ORIGINAL in config else {}),
    }
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "llama3"):
        raise _unsupported("RoPE setting", "rope_type", kind, "default", "llama3")
    if (fraction := rope["partial_rotary_factor"]) not in (None, 1):
        raise _unsupported("RoPE setting", "partial_rotary_factor", fraction, 1)
    if by_layer := [key for key, value in rope.items() if isinstance(value, dict)]:
        raise UserError(f"Unsupported RoPE setting: one per layer type ({', '.join(by_layer)}).")
    theta = float(_number(rope, "rope_theta"))
    if kind == "default":
        return theta, None

    keys = [field.name for field in dataclasses.fields(Llama3Rope)]
    if missing := [key for key in keys if key not in rope]:
        raise UserError(f"The model's llama3 RoPE setting lacks {', '.join(missing)}.")
    return theta, Llama3Rope(*(_number(rope, key) for key in keys))
