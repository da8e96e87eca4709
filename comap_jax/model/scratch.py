"""Small Qwen3 models that start from random weights, with a vocabulary made for one environment."""

import collections
import re
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
import transformers
from jaxtyping import Float
from tokenizers import decoders, normalizers
from tokenizers.pre_tokenizers import ByteLevel

from comap_jax.model.architecture import PRESETS, Architecture
from comap_jax.model.tokenizer import Tokenizer
from comap_jax.model.transformer import Transformer
from comap_jax.types import Params

MAX_PIECES = 4096

# Each turn ends with the token that hands over to the other side.
_CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.content }}"
    "{{ {'user': '<|act|>', 'assistant': '<|observe|>'}.get(m.role, '') }}{% endfor %}"
)


def build_tokenizer(
    texts: Iterable[str], phrases: Sequence[str], pattern: str | None = None
) -> Tokenizer:
    """Makes one token of each `name number`, each name, and each stock phrase between them.

    Rows are then short, and copying `cabinet 3` from the history takes one step. `phrases` become
    single tokens too. Text outside the vocabulary falls back to words, then to bytes. A `pattern`
    with no groups of its own takes the place of the names.
    """
    corpus = collections.Counter(map(_spaced, texts))
    names = {name for text in corpus for name in re.findall(r"\b([^\W\d]+) \d+\b", text)}
    pattern = pattern or rf" ?\b(?:{'|'.join(sorted(names)) or '(?!)'})\b(?: \d+\b)?"
    entity = re.compile(rf"({pattern}|\n+)")
    counts: collections.Counter[str] = collections.Counter()
    for text, count in corpus.items():
        for piece in filter(None, entity.split(text)):
            counts[piece] += count
    words = collections.Counter(w for piece in counts for w in re.findall(r" ?\w+", piece))
    frequent = sorted((counts + words).items(), key=lambda item: (-item[1], item[0]))[:MAX_PIECES]

    to_bytes = ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [*map(_spaced, phrases), *(piece for piece, _ in frequent)]
    spelt = [to_bytes.pre_tokenize_str(piece)[0][0] for piece in pieces]
    vocabulary = dict.fromkeys([*sorted(ByteLevel.alphabet()), *spelt], -1.0)
    # With equal scores, a unigram model picks the spelling with the fewest tokens.
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(list(vocabulary.items())))
    backend.normalizer, backend.pre_tokenizer = normalizers.Replace("[", _spaced("[")), to_bytes
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Replace(_spaced("["), "[")])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|observe|>",
        extra_special_tokens=["<|act|>"],
        chat_template=_CHAT_TEMPLATE,
    )


def _spaced(text: str) -> str:
    """Makes `red` the same token in `click[red]` as in `a red mug`. Decoding undoes it."""
    return text.replace("[", "[ ")


def architecture(preset: str, tokenizer: Tokenizer) -> Architecture:
    return Architecture(vocab_size=len(tokenizer), **PRESETS[preset])  # type: ignore[arg-type]


def initial_params(
    arch: Architecture, tokenizer: Tokenizer, seed: int, matching: bool = False
) -> Params:
    """Draws the `params` collection.

    With `matching`, each head starts by attending to tokens like its own, and copying them. From
    a few thousand episodes, other networks often never learn to find the task's `mug` in `mug 2`.
    """
    token = jnp.zeros((1, 1), jnp.int32)

    def init(key: jax.Array) -> Params:
        return dict(Transformer(arch).init(key, token, token, lambda q, k, v, cache: (q, cache)))

    params = jax.jit(init)(jax.random.key(seed, impl="rbg"))["params"]
    for layer in (part for part in params.values() if isinstance(part, dict) and "o" in part):
        if matching:
            layer["k"]["kernel"] = layer["q"]["kernel"].copy()
        if matching or arch.head_width >= arch.width:  # So wide a head can carry a whole token.
            layer["o"]["kernel"] = layer["v"]["kernel"].T
    return {**params, "embedding": jnp.asarray(_word_embedding(arch, tokenizer, seed))}


def _word_embedding(
    arch: Architecture, tokenizer: Tokenizer, seed: int
) -> Float[np.ndarray, "vocab width"]:
    """Starts each token at the sum of its words' random vectors, plus a smaller one of its own.

    So `mug`, `mug 1` and the rare `mug 7` are alike from the first update.
    """
    rng = np.random.default_rng(seed)
    vectors: dict[str, np.ndarray] = collections.defaultdict(lambda: rng.normal(size=arch.width))
    table = 0.3 * rng.normal(size=(arch.vocab_size, arch.width))
    for row, text in zip(
        table, tokenizer.batch_decode([[i] for i in range(len(table))]), strict=True
    ):
        for word in re.findall(r"\w+|[^\w\s\ufffd]", text):
            row += vectors[word]
    return (table / np.linalg.norm(table, axis=1, keepdims=True)).astype(np.float32)
