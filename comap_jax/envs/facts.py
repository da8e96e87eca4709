"""What the readers of facts share, and the fallback for text whose language is not known."""

import re

REJECTED = frozenset({"rejected"})
"""The facts of every reply to an invalid action."""

_SENTENCE_END = re.compile(r"\n|[.!?](?!\S)")
_WORD = re.compile(r"(?:(?<!\w)-(?=\d))?\w+(?:\.\d+)?|[^\w\s.,;:!?'\"`()-]")
_ARTICLES = {"a", "an", "the"}


def normalised(text: str) -> str:
    """Keeps words, numbers and symbols, in lower case, without articles and punctuation.

    An article that ends the text is a name, as in `room A`.
    """
    words = _WORD.findall(text.casefold())
    return " ".join([word for word in words[:-1] if word not in _ARTICLES] + words[-1:])


def sentences(text: str) -> frozenset[str]:
    """Makes one fact of each sentence or line."""
    return frozenset(filter(None, map(normalised, _SENTENCE_END.split(text))))
