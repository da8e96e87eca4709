"""Loads a model folder's tokenizer, and saves one that transformers 4 and 5 both load."""

import json
from pathlib import Path
from typing import TypeAlias

import transformers

from comap_jax.errors import UserError, is_bad_path, shortened

Tokenizer: TypeAlias = transformers.PreTrainedTokenizerBase

_KEPT = "clean_up_tokenization_spaces", "model_max_length", "padding_side", "truncation_side"


def load_tokenizer(folder: Path) -> Tokenizer:
    """Returns transformers' own tokenizer for the folder. No code in the folder is run."""
    if not folder.is_dir():  # transformers would take it for a hub id.
        raise UserError(f"There is no tokenizer in {folder}.")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # The tokenizers library raises a bare Exception.
        kind = OSError if getattr(error, "errno", None) and not is_bad_path(error) else UserError
        cause = shortened(f"{type(error).__name__}: {error}", 500)
        raise kind(f"Cannot read the tokenizer in {folder}: {cause}") from error
    if not _has_vocabulary(tokenizer):
        raise UserError(
            f"The tokenizer in {folder} has no vocabulary: "
            "it needs tokenizer.json, or vocab.json and merges.txt."
        )
    if tokenizer.is_fast:  # transformers resets these at each call, and runs call the backend.
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
    return tokenizer


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """The class is the generic one, which takes `tokenizer.json` as it is in either version."""
    backend = tokenizer.backend_tokenizer
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **tokenizer.special_tokens_map,
        "additional_special_tokens": tokenizer.extra_special_tokens,
        # Version 4 would write its default over the pre-tokenizer's, and add token_type_ids.
        "add_prefix_space": getattr(backend.pre_tokenizer, "add_prefix_space", False),
        "model_input_names": ["input_ids", "attention_mask"],
        **{key: getattr(tokenizer, key) for key in _KEPT},
    }
    settings, _ = tokenizer.save_chat_templates(folder, settings, None, save_jinja_files=False)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2), encoding="utf-8")
    (folder / "tokenizer.json").write_text(backend.to_str(), encoding="utf-8")


def _has_vocabulary(tokenizer: Tokenizer) -> bool:
    """Without its files, transformers builds one of placeholders, which no text is encoded to."""
    words = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    encoded = (tokenizer.encode(word, add_special_tokens=False) for word in words)
    return any(tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in encoded)
