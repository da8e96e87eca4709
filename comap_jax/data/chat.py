"""A tokenizer's chat format, as pieces that turns can be appended with.

Chat templates may rewrite earlier turns: Qwen3's removes their think blocks. A history must only
grow if its keys and values are to be reused, so the template is rendered once, to learn the tokens
between turns, and every turn stays exactly as the model read or wrote it.
"""

import bisect
import functools
import json
import re
from collections.abc import Callable

import jinja2
import tokenizers
import transformers

from comap_jax import replies
from comap_jax.data.tokens import Tokens
from comap_jax.errors import UserError

# Llama 3's templates write today's date unless given one, and a prompt must not change overnight.
_TEMPLATE_OPTIONS = {"enable_thinking": False, "date_string": "26 Jul 2024"}
_SHORT_TEXT = 1024
_TOOL_TAGS = "<tool_call>", "</tool_call>"
_OPEN_REASONING = re.compile(r"<((?:\w+:)?think(?:ing)?)>\s*\Z")
_APPENDING = """\
{{%- set ns = namespace(system={system}) -%}}
{{%- for m in messages -%}}
  {{%- if m.role == "system" -%}}{{%- set ns.system = m.content -%}}{{%- endif -%}}
{{%- endfor -%}}
{{{{- {begin} -}}}}{{{{- ns.system -}}}}{{{{- {after_system} -}}}}
{{%- for m in messages -%}}
  {{%- if m.role != "system" -%}}
    {{{{- m.content -}}}}
    {{%- if add_generation_prompt or not loop.last -%}}
      {{{{- {to_user} if m.role == "assistant" else {to_agent} -}}}}
    {{%- else -%}}
      {{{{- {reply_end} if m.role == "assistant" else {observation_end} -}}}}
    {{%- endif -%}}
  {{%- endif -%}}
{{%- endfor -%}}"""


class Chat:
    """A conversation is `begin + system + after_system + user + to_agent + reply + to_user + ...`.

    `to_agent` ends a user's turn, so its first token ends an imagined observation, and the first
    token of `to_user` ends a reply.
    """

    def __init__(self, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
        self._backend = backend = tokenizer.backend_tokenizer
        self._pieces = _between_turns(tokenizer)
        self.begin, self.after_system, _, self.to_user, self.to_agent = (
            tuple(backend.encode(piece, add_special_tokens=False).ids) for piece in self._pieces
        )
        added = backend.get_added_tokens_decoder()
        special = (i for i, token in added.items() if token.special)
        self.stop_ids = tuple(sorted(i for i in special if not _is_tag(added[i].content)))
        self._stops = frozenset(self.stop_ids)
        if not all(turn and turn[0] in self.stop_ids for turn in (self.to_user, self.to_agent)):
            raise UserError("The model's chat template must end each turn with a special token.")

        # Without the added tokens, a literal `<|im_end|>` or `<think>` in a text stays text.
        self._plain = tokenizers.Tokenizer(backend.model)
        self._plain.normalizer = backend.normalizer
        self._plain.pre_tokenizer = backend.pre_tokenizer
        self.encode = cached(self._encode)

    def _encode(self, text: str) -> Tokens:
        return tuple(self._plain.encode(text).ids)

    def decode(self, tokens: Tokens) -> str:
        text = [token for token in tokens if token not in self._stops]
        return self._backend.decode(text, skip_special_tokens=False)

    def template(self, system: str) -> str:
        """Returns this format in Jinja. `system` is written unless a message takes its place.

        The generation prompt hands over to the other side: after the assistant, to the user.
        """
        names = "begin", "after_system", "_", "to_user", "to_agent"
        texts = dict(zip(names, self._pieces, strict=True), system=system)
        for name, turn in ("reply_end", self.to_user), ("observation_end", self.to_agent):
            texts[name] = self._backend.id_to_token(turn[0])
        return _APPENDING.format(**{k: json.dumps(x, ensure_ascii=False) for k, x in texts.items()})

    def locate(self, tokens: Tokens, start: int, stop: int) -> slice:
        """Returns which tokens spell the characters from `start` to `stop` of their text."""
        head, counts = self.decode(tokens)[:stop], range(len(tokens) + 1)
        first = bisect.bisect(counts, start, key=lambda n: len(self.decode(tokens[:n]))) - 1
        # Tokens that end within a character show a stand-in for it, and so do not spell `head`.
        last = bisect.bisect(counts, False, key=lambda n: self.decode(tokens[:n]).startswith(head))
        return slice(first, last)


def cached(encode: Callable[[str], Tokens]) -> Callable[[str], Tokens]:
    """Keeps many short texts but few long ones, with which a server's callers could fill memory."""
    short, long = (functools.lru_cache(size)(encode) for size in (2**16, 2**8))
    return lambda text: short(text) if len(text) <= _SHORT_TEXT else long(text)


def _is_tag(token: str) -> bool:
    """Whether a token is a part of a reply, even if its tokenizer calls it special."""
    return bool(replies.REASONING_TAG.fullmatch(token)) or token in _TOOL_TAGS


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
    # A template that always thinks is given the empty block that Qwen3's writes when it does not.
    return [*pieces[:-1], _OPEN_REASONING.sub(r"<\1>\n\n</\1>\n\n", pieces[-1])]
