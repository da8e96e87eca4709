"""What a model is asked outside a game, and the first steps of reading its reply."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from comap_jax import replies
from comap_jax.core.skills import budgets, summaries
from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Episode
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.tokens import Tokens
from comap_jax.inference.requests import Reply

_LISTED = re.compile(r"(?:[-*•]|\d{1,3}[.)]) ")
_BLANK = re.compile(r"<[a-z ]+>")


class Unreadable(ValueError):
    """A reply cannot be used, and so changes nothing. The message is for the model."""


class Question(NamedTuple):
    """A fixed `text`, which follows the titled `material` and the digests of `episodes`."""

    text: str
    read: Callable[[str], Any]
    """Makes the answer from a reply, or raises `Unreadable`."""
    material: Mapping[str, str] = {}
    episodes: Sequence[Episode] = ()

    def prompt(self, prompts: PromptBuilder, room: int) -> Tokens:
        """The material takes up to half of `room` if there are episodes, which share the rest."""
        titled = (f"\n\n{title}:\n{text}" for title, text in self.material.items() if text)
        shown = budgets.share(prompts.chat, titled, room // 2 if self.episodes else room)
        for done, episode in enumerate(self.episodes):
            left = (room - len(shown)) // (len(self.episodes) - done)
            shown += summaries.digest(prompts, episode, left)
        return budgets.outside_turn(prompts, shown + prompts.chat.encode(f"\n\n{self.text}"))


def text_of(chat: Chat, reply: Reply) -> str:
    """Returns a reply without its reasoning. One that the limit has cut counts as empty."""
    return "" if reply.stop is None else replies.read(chat.decode(reply.tokens)).answer


def fields(reply: str) -> list[tuple[str, str]]:
    """Splits each line at its first colon, into a label in lower case and a text.

    An item of a list is all text, with the label `-`, and follows its own label if it has one.
    A line that only copies a `<blank>` of the form is left out.
    """
    found = []
    for line in (" ".join(line.replace("**", "").split()) for line in reply.splitlines()):
        item = line[mark.end() :] if (mark := _LISTED.match(line)) else ""
        label, _, text = (item or line).partition(":")
        if not _BLANK.fullmatch(text.strip() or item):
            found.append((label.strip("#`. ").lower(), text.strip()))
            found += [("-", item)] if item else []
    return found
