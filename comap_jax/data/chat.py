"""A tokenizer's chat format, as pieces that turns can be appended with.

Chat templates may rewrite earlier turns: Qwen3's removes their think blocks. A history must only
grow if its keys and values are to be reused, so the template is rendered once, to learn the tokens
between turns, and every turn stays exactly as the model read or wrote it.
"""

import functools
import re

import jinja2
import tokenizers
import transformers

from comap_jax.data.tokens import Tokens
from comap_jax.errors import UserError

# Llama 3's templates write today's date unless given one, and a prompt must not change overnight.
_TEMPLATE_OPTIONS = {"enable_thinking": False, "date_string": "26 Jul 2024"}


class Chat:
    """A conversation is `begin + system + after_system + user + to_agent + reply + to_user + ...`.

    `to_agent` ends a user's turn, so its first token ends an imagined observation, and the first
    token of `to_user` ends a reply.
    """

    def __init__(self, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
        self._backend = backend = tokenizer.backend_tokenizer
        self.begin, self.after_system, _, self.to_user, self.to_agent = (
            tuple(backend.encode(piece, add_special_tokens=False).ids)
            for piece in _between_turns(tokenizer)
        )
        added = backend.get_added_tokens_decoder()
        self.stop_ids = tuple(sorted(i for i, token in added.items() if token.special))
        if not all(turn and turn[0] in self.stop_ids for turn in (self.to_user, self.to_agent)):
            raise UserError("The model's chat template must end each turn with a special token.")

        # Without the added tokens, a literal `<|im_end|>` or `<think>` in a text stays text.
        self._plain = tokenizers.Tokenizer(backend.model)
        self._plain.normalizer = backend.normalizer
        self._plain.pre_tokenizer = backend.pre_tokenizer
        self.encode = functools.lru_cache(maxsize=2**16)(self._encode)

    def _encode(self, text: str) -> Tokens:
        return tuple(self._plain.encode(text).ids)

    def decode(self, tokens: Tokens) -> str:
        return self._backend.decode(tokens)


def _between_turns(tokenizer: transformers.PreTrainedTokenizerBase) -> list[str]:
    """Returns what the template writes around the contents of a four-turn conversation."""
    roles = "system", "user", "assistant", "user"
    messages = [{"role": role, "content": f"@{i}@"} for i, role in enumerate(roles)]
    try:
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **_TEMPLATE_OPTIONS
        )
    except (ValueError, jinja2.TemplateError) as error:
        raise UserError(f"An agent needs a model with a chat template: {error}") from error
    pieces = re.split(r"@\d@", text)
    if len(pieces) != len(roles) + 1:
        raise UserError("The model's chat template must keep system, user and assistant turns.")
    return pieces
