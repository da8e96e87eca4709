"""Converts a workload's model for llama.cpp, whose conda package has no converter.

Run `python -m benchmarks.speed.peers.gguf_file WORKLOAD` before that peer. As a process of its
own, it counts towards no side's memory.
"""

import json
import sys
from pathlib import Path

import gguf
import torch
import transformers

from benchmarks.speed.peers.llama_cpp import model_file

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen3": gguf.MODEL_ARCH.QWEN3}


def convert(folder: str, dtype: str, file: Path) -> None:
    """Writes a Llama or a dense Qwen3, with its matrices in `dtype`."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    config = model.config
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    partial = file.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, config.model_type)
    _describe(writer, config)
    for name, weight in model.requires_grad_(False).named_parameters():
        if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp's Llama rotates neighbouring features, not the two halves of a head.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        _add(writer, names.get_name(name, try_suffixes=[".weight"]), weight)
    if config.rope_parameters["rope_type"] == "llama3":
        exponents = torch.arange(0, config.head_dim, 2) / config.head_dim
        unscaled = config.rope_parameters["rope_theta"] ** -exponents
        _add(writer, "rope_freqs.weight", unscaled / model.model.rotary_emb.inv_freq)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(file)


def _describe(writer: gguf.GGUFWriter, config: transformers.PreTrainedConfig) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    # The server's `ignore_eos` masks stop tokens, which changes greedy output. Only ids go in and
    # out, so this vocabulary is a placeholder, of a kind that has no stop token by default.
    writer.add_tokenizer_model("rwkv")
    writer.add_token_list([f"[{token}]" for token in range(config.vocab_size)])


def _add(writer: gguf.GGUFWriter, name: str, weight: torch.Tensor) -> None:
    # llama.cpp takes vectors in float32 only, and NumPy has no bfloat16.
    if weight.ndim == 2 and weight.dtype == torch.bfloat16:
        bits = weight.view(torch.int16).numpy()
        writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    else:
        writer.add_tensor(name, weight.float().numpy())


if __name__ == "__main__":
    workload = json.loads(Path(sys.argv[1]).read_bytes())
    if not model_file(workload).exists():
        convert(workload["model"], workload["dtype"], model_file(workload))
