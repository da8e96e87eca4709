"""Turns a task or a skill's name into a vector of length 1, and compares vectors."""

import hashlib
import math
import os
import zlib
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
import tokenizers
from jaxtyping import Float

from comap_jax.core.worked_examples import words
from comap_jax.errors import UserError, explained, missing_extra
from comap_jax.model import huggingface
from comap_jax.model.names import local_folder

Vector: TypeAlias = bytes
"""Little-endian float32. In this form it is saved, and sent to other hosts, without rounding."""

WORDS = "words"
_FILES = "onnx/model.onnx", "tokenizer.json"
_MAX_TOKENS = 256  # As sentence-transformers runs all-MiniLM-L6-v2.
_WORD_BUCKETS = 384


def pack(values: Float[np.ndarray, " width"]) -> Vector:
    return values.astype("<f4").tobytes()


def unpack(vector: Vector) -> Float[np.ndarray, " width"]:
    return np.frombuffer(vector, "<f4").astype(np.float64)


def dot(a: Vector, b: Vector) -> float:
    """Rounded once, so that every processor finds the same side of a threshold."""
    return math.fsum((unpack(a) * unpack(b)).tolist())


class Embedder(Protocol):
    """A function from a text to a unit vector, for comparing texts by their cosine."""

    fingerprint: str
    """Vectors can be compared only if their embedders have the same one."""
    revision: str | None
    """The hub's commit, if it came from there."""

    def __call__(self, text: str) -> Vector: ...


def load(name: str, revision: str | None = None, key: str = "embedder") -> Embedder:
    """`name` is a hub id, a folder, or `words`. Errors name the config's `key`."""
    return WordCounts() if name == WORDS else SentenceModel(name, revision, key)


def is_same(embedder: Embedder, stored: str) -> bool:
    """Whether `stored` is its fingerprint. Some runs store only the network's part of one."""
    return stored in (embedder.fingerprint, embedder.fingerprint.partition("-")[0])


class WordCounts:
    """Hashed counts of words. It needs no download, and knows no synonyms."""

    fingerprint = WORDS
    revision: str | None = None

    def __call__(self, text: str) -> Vector:
        buckets = [zlib.crc32(word.encode()) % _WORD_BUCKETS for word in words(text)]
        return _unit(np.bincount(np.array(buckets, int), minlength=_WORD_BUCKETS))


class SentenceModel:
    """The mean of an encoder's last hidden states, on the CPU, through ONNX Runtime."""

    def __init__(self, name: str, revision: str | None, key: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its builds report usage otherwise.
        try:
            import onnxruntime
        except ImportError:
            raise missing_extra("A sentence model", "proplay") from None
        folder, self.revision = _locate(name, revision, key)
        with explained(f"{key}: cannot read {name}"):
            network, vocabulary = ((folder / file).read_bytes() for file in _FILES)
        digests = (hashlib.sha256(data).hexdigest()[:16] for data in (network, vocabulary))
        self.fingerprint = "-".join(digests)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Texts are short, and the cores are the policy's.
        try:
            self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
            self._tokenizer = tokenizers.Tokenizer.from_buffer(vocabulary)
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(_MAX_TOKENS)
            self("A first try.")
        except Exception as error:  # Neither library has a narrower class for all of its errors.
            raise UserError(f"{key}: cannot run the model {name}: {error}") from error

    def __call__(self, text: str) -> Vector:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        inputs = {wanted.name: known[wanted.name] for wanted in self._session.get_inputs()}
        hidden: Float[np.ndarray, "1 tokens width"] = self._session.run(None, inputs)[0]
        return _unit(hidden.mean(axis=1).squeeze(0))


def _locate(name: str, revision: str | None, key: str) -> tuple[Path, str | None]:
    """Returns the model's folder, and its commit if it is on the hub."""
    try:
        local = local_folder(name)
    except UserError:
        raise UserError(f"{key}: {name!r} is no folder, hub id or {WORDS!r}.") from None
    folder = local or huggingface.download(name, revision, list(_FILES), expected=_FILES)
    for file in _FILES:
        if not (folder / file).is_file():
            raise UserError(f"{key}: {name} has no {file}.")
    return folder, None if local else folder.name


def _unit(values: Float[np.ndarray, " width"]) -> Vector:
    return pack(values / (np.linalg.norm(values) or 1))
