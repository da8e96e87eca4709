"""Turns a task or a procedure's name into a vector of length 1, and compares vectors."""

import hashlib
import math
import os
import zlib
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
import tokenizers
from jaxtyping import Float

from comap_jax.errors import UserError, missing_extra
from comap_jax.methods.prompting.examples import words
from comap_jax.model import huggingface
from comap_jax.model.names import local_folder

Vector: TypeAlias = bytes
"""Little-endian float32. In this form it is saved, and sent to other hosts, without rounding."""

WORDS = "words"
_NETWORK, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"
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
    fingerprint: str
    """Vectors can be compared only if their embedders have the same one."""

    def __call__(self, text: str) -> Vector: ...


def load(name: str) -> Embedder:
    """`name` is a hub id, a folder, or `words`."""
    return WordCounts() if name == WORDS else SentenceModel(name)


class WordCounts:
    """Hashed counts of words. It needs no download, and knows no synonyms."""

    fingerprint = WORDS

    def __call__(self, text: str) -> Vector:
        buckets = [zlib.crc32(word.encode()) % _WORD_BUCKETS for word in words(text)]
        return _unit(np.bincount(np.array(buckets, int), minlength=_WORD_BUCKETS))


class SentenceModel:
    """The mean of an encoder's last hidden states, on the CPU, through ONNX Runtime."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its builds report usage otherwise.
        try:
            import onnxruntime
        except ImportError:
            raise missing_extra("ProPlay's sentence model", "proplay") from None
        folder = _locate(name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Texts are short, and the cores are the policy's.
        try:
            network = (folder / _NETWORK).read_bytes()
            self.fingerprint = hashlib.sha256(network).hexdigest()[:16]
            self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
            self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / _TOKENIZER))
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(_MAX_TOKENS)
            self("A first try.")
        except Exception as error:  # Neither library has a narrower class for all of its errors.
            raise UserError(f"proplay.embedder: cannot run the model {name}: {error}") from error

    def __call__(self, text: str) -> Vector:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        inputs = {wanted.name: known[wanted.name] for wanted in self._session.get_inputs()}
        hidden: Float[np.ndarray, "1 tokens width"] = self._session.run(None, inputs)[0]
        return _unit(hidden.mean(axis=1).squeeze(0))


def _locate(name: str) -> Path:
    try:
        folder = local_folder(name)
    except UserError:
        raise UserError(f"proplay.embedder: {name!r} is no folder, hub id or {WORDS!r}.") from None
    files = [_NETWORK, _TOKENIZER]
    folder = folder or huggingface.download(name, None, files, expected=files)
    for file in files:
        if not (folder / file).is_file():
            raise UserError(f"proplay.embedder: {name} has no {file}.")
    return folder


def _unit(values: Float[np.ndarray, " width"]) -> Vector:
    return pack(values / (np.linalg.norm(values) or 1))
