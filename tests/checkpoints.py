"""Tiny random checkpoints, written by transformers itself."""

import shutil
from pathlib import Path

import torch
import transformers

# Idle torch threads spin, and take the cores that JAX needs.
torch.set_num_threads(1)

TINY = {
    "vocab_size": 256,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,  # Not the width over the heads, as in Qwen3-0.6B and 4B.
    "max_position_embeddings": 40_960,
    "tie_word_embeddings": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    "bos_token_id": None,
    "eos_token_id": 1,
}
QWEN3_VOCABULARY = {"vocab_size": 151_936, "bos_token_id": 151_643, "eos_token_id": 151_645}
QWEN3_STOP_IDS = [151_645, 151_643]
TOKENIZER_FILES = ("vocab.json", "merges.txt", "tokenizer_config.json")


def save_random_qwen3(
    folder, *, tokenizer_dir=None, shard=False, dtype="float32", **config_overrides
):
    """Saves a Qwen3 in `folder`, and returns it. `tokenizer_dir` holds Qwen3's real tokenizer."""
    vocabulary = QWEN3_VOCABULARY if tokenizer_dir else {}
    model = _random_model(transformers.Qwen3Config(**TINY | vocabulary | config_overrides))
    if tokenizer_dir:
        model.generation_config.eos_token_id = QWEN3_STOP_IDS
    folder = _save(model, folder, shard, dtype)
    for name in TOKENIZER_FILES if tokenizer_dir else ():
        shutil.copyfile(Path(tokenizer_dir, name), folder / name)
    return folder


def save_random_llama(folder, *, shard=False, dtype="float32", **config_overrides):
    """Saves a Llama in `folder`, and returns it."""
    model = _random_model(transformers.LlamaConfig(**TINY | config_overrides))
    return _save(model, folder, shard, dtype)


def save_random_qwen2(folder, *, shard=False, dtype="float32", **config_overrides):
    """Saves a Qwen2 in `folder`, and returns it."""
    model = _random_model(transformers.Qwen2Config(**TINY | config_overrides))
    return _save(model, folder, shard, dtype)


def save_random_mixture(folder, *, shard=False, dtype="float32", **config_overrides):
    """Saves a Qwen3 with eight experts in `folder`, and returns it."""
    sizes = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
    config = transformers.Qwen3MoeConfig(
        **TINY | sizes | {"norm_topk_prob": True} | config_overrides
    )
    return _save(_random_model(config), folder, shard, dtype)


def _random_model(config):
    """Every weight matters: no norm's scale is one, and no matrix is so small as to be idle."""
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.ndim == 1:
            torch.nn.init.uniform_(weight, 0.5, 1.5, generator=generator)
        else:
            torch.nn.init.normal_(weight, std=1.5 * weight.shape[-1] ** -0.5, generator=generator)
    return model


def _save(model, folder, shard, dtype):
    model.to(getattr(torch, dtype)).save_pretrained(
        folder, max_shard_size="20KB" if shard else "1GB"
    )
    return Path(folder)
