"""Keeps the parts of a prompt within a number of tokens."""

from collections.abc import Iterable

from comap_jax.data.chat import Chat
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.tokens import Tokens

OUTSIDE = "\nYou are not playing at the moment, so give no command. Answer in the form asked for."
_OMITTED = " ... "


def fill(pieces: Iterable[Tokens], room: int) -> Tokens:
    """Joins whole pieces, up to the first that does not fit."""
    tokens: Tokens = ()
    for piece in pieces:
        if len(tokens) + len(piece) > room:
            break
        tokens += piece
    return tokens


def share(chat: Chat, texts: Iterable[str], room: int) -> Tokens:
    """Joins all the texts. One that is longer than its share loses its middle."""
    parts = list(map(chat.encode, texts))
    for done, i in enumerate(sorted(range(len(parts)), key=lambda i: len(parts[i]))):
        parts[i] = _shortened(parts[i], room // (len(parts) - done), chat.encode(_OMITTED))
        room -= len(parts[i])
    return sum(parts, ())


def outside_turn(prompts: PromptBuilder, content: Tokens) -> Tokens:
    """Returns a prompt that has the game's rules, and asks for no command."""
    chat = prompts.chat
    system = chat.encode(prompts.env.instruction) + chat.encode(OUTSIDE)
    return chat.begin + system + chat.after_system + content + chat.to_agent


def _shortened(tokens: Tokens, limit: int, mark: Tokens) -> Tokens:
    if len(tokens) <= limit or (tail := (limit - len(mark)) // 2) < 1:
        return tokens[:limit]
    return tokens[: limit - len(mark) - tail] + mark + tokens[-tail:]
