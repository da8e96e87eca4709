"""Reads the settings that transformers' `generate` takes from a model's folder."""

from pathlib import Path
from typing import Any

from comap_jax.model.huggingface.config import read_json

# Settings that change even greedy tokens, each with the value at which it does nothing.
_NEUTRAL: dict[str, object] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "penalty_alpha": 0,
    "repetition_penalty": 1,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "token_healing": False,
    "watermarking_config": None,
}


def read_stop_ids(folder: Path) -> tuple[int, ...]:
    eos = _read(folder).get("eos_token_id")
    return (eos,) if isinstance(eos, int) else tuple(eos or ())


def unsupported_decoding(folder: Path) -> list[str]:
    """Returns the names of the model's decoding settings that are not implemented here."""
    settings = _read(folder)
    return [key for key, neutral in _NEUTRAL.items() if settings.get(key) not in (None, neutral)]


def _read(folder: Path) -> dict[str, Any]:
    path = folder / "generation_config.json"
    return read_json(path if path.exists() else folder / "config.json")
