"""A pretrained model on its own, outside any run."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from comap_jax.data.tasks import seed_of
from comap_jax.errors import UserError, unknown
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Generate, Program
from comap_jax.model import attention, huggingface
from comap_jax.model.roles import for_decoding
from comap_jax.model.tokenizer import Tokenizer, load_tokenizer
from comap_jax.model.transformer import Transformer, logits
from comap_jax.types import Params

DTYPES = "float32", "bfloat16"
_BLOCK = 64
_MAX_SLOTS = 16


@dataclasses.dataclass(frozen=True)
class LanguageModel:
    """A pretrained transformer with its weights and tokenizer, for logits and generation."""

    model: Transformer
    variables: Params = dataclasses.field(repr=False)
    checkpoint: huggingface.Checkpoint

    @classmethod
    def load(cls, name: str, dtype: str, revision: str | None) -> "LanguageModel":
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, DTYPES)
        checkpoint = huggingface.locate(name, revision)
        params = huggingface.read_params(checkpoint, dtype)
        return cls(Transformer(checkpoint.arch, dtype), {"params": params}, checkpoint)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.checkpoint.folder)

    @functools.cached_property
    def _for_decoding(self) -> Params:
        return for_decoding(self.variables)

    def logits(self, token_ids: Sequence[int]) -> Float[Array, "tokens vocab"]:
        """Returns the next-token logits after each token, in float32."""
        tokens = self._checked(token_ids, more=0)
        padded = np.pad(tokens, (0, -len(tokens) % _BLOCK))
        return _logits(self.model, self.variables, padded)[: len(tokens)]

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
        stop_ids: Sequence[int] | None = None,
        ignore_generation_config: bool = False,
    ) -> list[list[int]]:
        """Returns the new ids of each prompt, up to and including a stop token.

        `stop_ids` are the checkpoint's own by default; with `()` nothing stops a reply early.
        Only these arguments decide the sampling. A checkpoint that asks for more, such as a
        repetition penalty or beams, is refused unless `ignore_generation_config` is set.
        """
        unsupported = huggingface.unsupported_decoding(self.checkpoint.folder)
        if unsupported and not ignore_generation_config:
            raise UserError(
                f"Unsupported decoding: the model's generation config sets {', '.join(unsupported)}"
                ". Pass ignore_generation_config=True to generate without it."
            )
        if max_new_tokens < 0 or temperature < 0 or not 0 < top_p <= 1:
            raise UserError("Expected max_new_tokens >= 0, temperature >= 0 and 0 < top_p <= 1.")
        texts = [tuple(self._checked(prompt, max_new_tokens).tolist()) for prompt in prompts]
        if not texts or not max_new_tokens:
            return [[] for _ in texts]

        def continuation(prompt: tuple[int, ...]) -> Program[list[int]]:
            reply = yield Generate("model", prompt, max_new_tokens, temperature, top_p)
            return [*reply.tokens, *([] if reply.stop is None else [reply.stop])]

        # Powers of two, so that similar calls share their compiled steps.
        slots = min(1 << (len(texts) - 1).bit_length(), _MAX_SLOTS)
        length = max(1 << (max(map(len, texts)) + max_new_tokens - 1).bit_length(), _BLOCK)
        stops = self.checkpoint.stop_ids if stop_ids is None else stop_ids
        capacity = Capacity(slots, length, rows=slots, chunk=32)
        engine = Engine(self.model, {"model": self._for_decoding}, capacity, stops)
        jobs = [scheduler.Job(continuation(t), seed_of(seed, i)) for i, t in enumerate(texts)]
        return [tokens for _, tokens in sorted(scheduler.run(engine, jobs))]

    def _checked(self, token_ids: Sequence[int], more: int) -> Int[np.ndarray, " tokens"]:
        tokens, arch = np.asarray(token_ids), self.model.arch
        if tokens.ndim != 1 or not tokens.size or tokens.dtype.kind not in "iu":
            raise UserError("A prompt must be a flat list of one or more token ids.")
        if tokens.min() < 0 or tokens.max() >= arch.vocab_size:
            raise UserError(f"Token ids must be between 0 and {arch.vocab_size - 1}.")
        if len(tokens) + more > arch.max_positions:
            raise UserError(f"{len(tokens) + more} tokens exceed the model's {arch.max_positions}.")
        return tokens.astype(np.int32)


@functools.partial(jax.jit, static_argnames="model")
def _logits(
    model: Transformer, variables: Params, tokens: Int[Array, " tokens"]
) -> Float[Array, "tokens vocab"]:
    attend = attention.over_trees(jnp.full((1, len(tokens)), len(tokens)), _BLOCK)
    hidden, _ = model.run(variables, tokens[None], jnp.arange(len(tokens))[None], attend)
    return logits(variables, hidden[0])
