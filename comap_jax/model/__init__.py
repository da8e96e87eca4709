"""Qwen3 in Flax, with LoRA, a scalar head, tokenizers and Hugging Face weights."""
