"""Reads the facts in a one-room game's text, by a table of the sentences that it uses."""

import re
from collections.abc import Mapping

NAME = r"[a-z]+ \d+"

_FIELDS = {
    "X": rf"(?P<x>{NAME})",
    "Y": rf"(?P<y>{NAME})",
    "LIST": rf"(?P<list>{NAME}(?: {NAME})*)",
}
_FILLER = {"a", "an", "the", "and"}


class FactReader:
    """`table` gives the facts that each pattern states.

    A pattern is sought in each sentence's words, in lower case and without articles or `and`. In
    it, `X` and `Y` are names and `LIST` is several. A fact has the fields `x`, `y` and `each`. A
    pattern without `X` speaks of the one before it, as `In it, you see` does.
    """

    def __init__(self, table: Mapping[str, tuple[str, ...]]) -> None:
        self._facts = list(table.values())
        self._patterns = [
            re.compile(rf"\b{re.sub('X|Y|LIST', lambda field: _FIELDS[field[0]], pattern)}\b")
            for pattern in table
        ]

    def __call__(self, text: str) -> frozenset[str]:
        found: set[str] = set()
        fields = {"x": "something"}
        for sentence in re.findall(r"\w[^.!?]*", text.lower()):
            words = " ".join(w for w in re.findall(r"\w+", sentence) if w not in _FILLER)
            for pattern, facts in zip(self._patterns, self._facts, strict=True):
                for match in pattern.finditer(words):
                    fields = {"x": fields["x"], **match.groupdict()}
                    names = re.findall(rf"\b{NAME}", fields.get("list", "")) or [""]
                    found.update(f.format(each=name, **fields) for f in facts for name in names)
        return frozenset(found)
