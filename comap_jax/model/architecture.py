"""The shape of a decoder-only transformer of the Qwen or Llama families."""

import dataclasses

PRESETS = {
    "scratch-micro": dict(width=32, mlp_width=64, layers=2, heads=2, kv_heads=1, head_width=16),
    "scratch-tiny": dict(width=64, mlp_width=128, layers=4, heads=4, kv_heads=4, head_width=16),
    "scratch-small": dict(width=96, mlp_width=192, layers=4, heads=3, kv_heads=3, head_width=32),
    "scratch-matcher": dict(width=96, mlp_width=192, layers=4, heads=3, kv_heads=3, head_width=32),
    "scratch-copier": dict(width=64, mlp_width=128, layers=3, heads=2, kv_heads=2, head_width=64),
}
"""The models that start from random weights."""


@dataclasses.dataclass(frozen=True)
class Llama3Rope:
    """Llama 3's stretching of the long rotary wavelengths. The names are `config.json`'s."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int


@dataclasses.dataclass(frozen=True)
class Mixture:
    """Every layer has `experts` MLPs, of which `active` read each token."""

    experts: int
    active: int
    renormalised: bool
    """Whether the router's probabilities of the active ones are scaled to sum to 1."""


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Llama is Qwen3 with `qk_norm` off, and Qwen2 is Llama with `qkv_bias` on."""

    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    qk_norm: bool = True
    qkv_bias: bool = False
    tied_embeddings: bool = True
    norm_epsilon: float = 1e-6
    rope_theta: float = 10_000.0
    rope_scaling: Llama3Rope | None = None
    max_positions: int = 40_960
    mixture: Mixture | None = None
