"""Plain decoding with tunix's Qwen3 sampler. It runs in an environment of its own."""

import json
import os
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.speed.protocol import Result, Workload, serve, timed

NEVER = -1
"""An id that no prompt or reply holds: as the stop and padding token, it stops and hides none."""


class Digits:
    """A tokenizer whose text is the ids as JSON. A real one would not give the same ids back."""

    encode = staticmethod(json.loads)
    decode = staticmethod(json.dumps)

    def bos_id(self) -> None:
        return None

    def eos_id(self) -> int:
        return NEVER

    def pad_id(self) -> int:
        return NEVER


def measure(workload: Workload) -> Result:
    decoding = workload["decoding"]
    prompts, tokens = decoding["prompts"], decoding["tokens"]
    length = len(prompts[0])
    sampler = _sampler(Path(decoding["model"]), workload["dtype"], cache_size=length + tokens)
    # Without `max_prompt_length`, prompts are padded to a power of two.
    generate = partial(sampler, list(map(json.dumps, prompts)), tokens, max_prompt_length=length)
    first, warm_up = timed(generate)
    if first.padded_prompt_tokens.tolist() != prompts or {*map(len, first.tokens)} != {tokens}:
        raise RuntimeError("tunix changed the prompts or the number of new tokens.")
    return Result(
        rates=[len(prompts) * tokens / timed(generate)[1] for _ in range(decoding["repeats"])],
        outputs=[ids.tolist() for ids in first.tokens],
        warm_up_seconds=warm_up,
        settings={
            **{name: metadata.version(name) for name in ("google-tunix", "jax", "flax")},
            "cache_size": length + tokens,
            "max_prompt_length": length,
        },
    )


def _sampler(folder: Path, dtype: str, cache_size: int) -> Any:
    # Libraries read these as they are imported. This environment's JAX is the CPU build.
    os.environ.update(HF_HUB_OFFLINE="1", JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")
    import jax.numpy as jnp
    import transformers
    from tunix.generate import sampler
    from tunix.models.qwen3 import model, params

    source = transformers.Qwen3Config.from_pretrained(folder)
    config = model.ModelConfig(
        num_layers=source.num_hidden_layers,
        vocab_size=source.vocab_size,
        embed_dim=source.hidden_size,
        hidden_dim=source.intermediate_size,
        num_heads=source.num_attention_heads,
        head_dim=source.head_dim,
        num_kv_heads=source.num_key_value_heads,
        rope_theta=source.rope_parameters["rope_theta"],
        norm_eps=source.rms_norm_eps,
        use_tied_embedding=source.tie_word_embeddings,
        dtype=getattr(jnp, dtype),
        param_dtype=getattr(jnp, dtype),
    )
    # tunix 0.1.7 ignores the config's `rope_theta`, and always rotates with 1e6.
    model.apply_rope = partial(model.apply_rope, rope_theta=config.rope_theta)
    qwen = params.create_model_from_safe_tensors(str(folder), config, dtype=config.dtype)
    cache = sampler.CacheConfig(cache_size, config.num_layers, config.num_kv_heads, config.head_dim)
    return sampler.Sampler(qwen, Digits(), cache)


if __name__ == "__main__":
    serve(measure)
