"""The shape of a decoder-only transformer of the Qwen3 or Llama family."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Llama3Rope:
    """Llama 3's stretching of the long rotary wavelengths. The names are `config.json`'s."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Llama is Qwen3 with `qk_norm` off."""

    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    qk_norm: bool = True
    tied_embeddings: bool = True
    norm_epsilon: float = 1e-6
    rope_theta: float = 10_000.0
    rope_scaling: Llama3Rope | None = None
    max_positions: int = 40_960
