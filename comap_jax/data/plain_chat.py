"""The chat format of a model whose tokenizer is unknown, such as one on a server."""

import itertools
import re

from comap_jax.data.chat import Chat, cached
from comap_jax.data.tokens import Tokens

_ROLES = "system", "user", "assistant"
"""The tokens 0, 1 and 2 each begin a turn."""
_PIECE = re.compile(r" ?[A-Za-z]{1,6}| ?[0-9]{1,3}| ?[!-/:-@]{1,2}|.", re.DOTALL)
_EMPTY = "(nothing)"  # Some servers refuse a message without text.


class PlainChat(Chat):
    """A token is a piece of text, about as long as a real token, with its bytes as its number.

    So there is no vocabulary, and a prompt can be turned back into messages. A piece has at most
    seven bytes, which follow a 1: stored tokens have 64 bits.
    """

    def __init__(self) -> None:
        self.begin, self.after_system, self.to_user, self.to_agent = (0,), (1,), (1,), (2,)
        self.stop_ids = 0, 1, 2
        self.encode = cached(self._encode)

    def _encode(self, text: str) -> Tokens:
        pieces = _PIECE.findall(text)
        return tuple(int.from_bytes(b"\1" + piece.encode(errors="replace")) for piece in pieces)

    def decode(self, tokens: Tokens) -> str:
        pieces = (t.to_bytes(8).lstrip(b"\0")[1:] for t in tokens)
        return b"".join(pieces).decode()

    def messages(self, prompt: Tokens) -> list[dict[str, str]]:
        """Returns the turns of a prompt that ends where the agent speaks."""
        if prompt[-1:] != self.to_agent:
            raise ValueError("A server can only begin the agent's turn.")
        starts = [i for i, token in enumerate(prompt) if token in self.stop_ids]
        turns = [prompt[start:stop] for start, stop in itertools.pairwise(starts)]
        return [
            {"role": _ROLES[turn[0]], "content": self.decode(turn).strip() or _EMPTY}
            for turn in turns
        ]
