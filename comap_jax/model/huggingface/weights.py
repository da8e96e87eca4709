"""The tensors that an architecture needs, and the safetensors files that hold them."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
from jaxtyping import Float

from comap_jax.errors import UserError
from comap_jax.model.architecture import Architecture
from comap_jax.model.huggingface.config import read_json

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
EMBEDDING = "model.embed_tokens.weight"
UNEMBEDDING = "lm_head.weight"
STORED_TYPES = ("BF16", "F16", "F32")


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A stored tensor's place in `params`, and its shape as stored."""

    path: str
    shape: tuple[int, ...]
    expert: int | None = None
    """Its index in the stack at `path`."""


@dataclasses.dataclass(frozen=True)
class Stored:
    """A tensor's safetensors file, and its key there."""

    file: Path
    key: str

    def read(self) -> Float[np.ndarray, "..."]:
        with _open(self.file) as opened:
            return opened.get_tensor(self.key)


def tensors(arch: Architecture) -> dict[str, Tensor]:
    """The tensors that `arch` needs, by stored name. Matrices are stored [outputs, inputs]."""
    width, mlp = arch.width, arch.mlp_width
    queries, keys = arch.heads * arch.head_width, arch.kv_heads * arch.head_width
    block = {
        "input_layernorm": Tensor("attention_norm/scale", (width,)),
        "self_attn.q_proj": Tensor("q/kernel", (queries, width)),
        "self_attn.k_proj": Tensor("k/kernel", (keys, width)),
        "self_attn.v_proj": Tensor("v/kernel", (keys, width)),
        "self_attn.o_proj": Tensor("o/kernel", (width, queries)),
        "post_attention_layernorm": Tensor("mlp_norm/scale", (width,)),
    }
    for name, shape in ("gate", (mlp, width)), ("up", (mlp, width)), ("down", (width, mlp)):
        if arch.mixture:
            for e in range(arch.mixture.experts):
                block[f"mlp.experts.{e}.{name}_proj"] = Tensor(f"experts/{name}_kernel", shape, e)
        else:
            block[f"mlp.{name}_proj"] = Tensor(f"{name}/kernel", shape)
    if arch.mixture:
        block["mlp.gate"] = Tensor("experts/router_kernel", (arch.mixture.experts, width))
    if arch.qk_norm:
        block["self_attn.q_norm"] = Tensor("q_norm/scale", (arch.head_width,))
        block["self_attn.k_norm"] = Tensor("k_norm/scale", (arch.head_width,))
    block = {f"{module}.weight": tensor for module, tensor in block.items()}
    if arch.qkv_bias:
        for name, size in ("q", queries), ("k", keys), ("v", keys):
            block[f"self_attn.{name}_proj.bias"] = Tensor(f"{name}/bias", (size,))

    needed = {
        EMBEDDING: Tensor("embedding", (arch.vocab_size, width)),
        "model.norm.weight": Tensor("final_norm/scale", (width,)),
    }
    if not arch.tied_embeddings:
        needed[UNEMBEDDING] = Tensor("unembedding", (arch.vocab_size, width))
    return needed | {
        f"model.layers.{i}.{name}": dataclasses.replace(tensor, path=f"layer_{i}/{tensor.path}")
        for i in range(arch.layers)
        for name, tensor in block.items()
    }


def param_shapes(arch: Architecture) -> dict[str, tuple[int, ...]]:
    """The shapes of `params`, by path. Kernels are [inputs, outputs], and experts are stacked."""
    shapes = {}
    for tensor in tensors(arch).values():
        shape = tensor.shape[::-1] if tensor.path.endswith("kernel") else tensor.shape
        shapes[tensor.path] = shape if tensor.expert is None else (tensor.expert + 1, *shape)
    return shapes


def stored_tensors(folder: Path, arch: Architecture) -> dict[str, Stored]:
    """Checks the files' headers against `arch`, and returns where each tensor is stored.

    As in transformers, a name may lack its `model.`, a later shard overrules an earlier one, and
    either table of a tied model stands for both.
    """
    known = tensors(dataclasses.replace(arch, tied_embeddings=False))
    found: dict[str, Stored] = {}
    for file in (folder / name for name in weight_files(folder)):
        with _open(file) as opened:
            for key in opened.keys():  # noqa: SIM118 (It is no mapping.)
                if (name := key if key in known else f"model.{key}") not in known:
                    continue
                header = opened.get_slice(key)
                if header.get_dtype() not in STORED_TYPES:
                    raise UserError(
                        f"Unsupported quantisation: {key} in {file} is stored as "
                        f"{header.get_dtype()}. Supported: {', '.join(STORED_TYPES)}."
                    )
                if (shape := tuple(header.get_shape())) != known[name].shape:
                    raise UserError(
                        f"{key} in {file} has the shape {shape}, "
                        f"but config.json implies {known[name].shape}."
                    )
                if found.setdefault(name, stored := Stored(file, key)).key != key:
                    raise UserError(f"{folder} holds both {key} and {found[name].key}.")
                found[name] = stored
    if arch.tied_embeddings and UNEMBEDDING in found:
        found.setdefault(EMBEDDING, found[UNEMBEDDING])
    if missing := [name for name in tensors(arch) if name not in found]:
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise UserError(f"The model in {folder} lacks the tensor {missing[0]}{others}.")
    return found


def weight_files(folder: Path) -> list[str]:
    if part := next(folder.glob("shard-?????-model-?????-of-?????.safetensors"), None):
        raise UserError(f"Unsupported distributed checkpoint: {part}. Save the model in one piece.")
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [WEIGHTS]
    try:
        shards = msgspec.convert(read_json(folder / INDEX).get("weight_map"), dict[str, str])
    except msgspec.ValidationError as error:
        raise UserError(f"Cannot read the weight_map of {folder / INDEX}: {error}") from error
    for shard in map(Path, shards.values()):
        if shard.is_absolute() or ".." in shard.parts:
            raise UserError(f"{folder / INDEX} lists a shard outside its folder: {shard}.")
    return sorted(set(shards.values()))


def _open(file: Path) -> Any:
    if not file.is_file():
        if file.name == WEIGHTS:
            raise UserError(f"{file.parent} has no safetensors weights: no {WEIGHTS} or {INDEX}.")
        raise UserError(f"The shard {file} is missing, though {INDEX} lists it.")
    try:
        return safetensors.safe_open(file, framework="numpy")
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is truncated or damaged ({error}). Download it again.") from error
