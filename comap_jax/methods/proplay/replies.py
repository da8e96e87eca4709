"""Reads a plan, and a revised library, out of whatever a model wrote."""

import re
import textwrap
from typing import NamedTuple

_LONGEST_NAME = 80
_MARKUP = r"[ \t#*_`]*"
_PLAN = re.compile(rf"^{_MARKUP}plan{_MARKUP}(?::{_MARKUP}|$)", re.IGNORECASE | re.MULTILINE)
_TRACE = re.compile(rf"^{_MARKUP}trace{_MARKUP}(?::|$)", re.IGNORECASE | re.MULTILINE)
_PROCEDURE = re.compile(rf"^{_MARKUP}procedure[ \d*]*:(.*)", re.IGNORECASE | re.MULTILINE)
_NUMBERED = re.compile(r"^ ?(?:[#*]+ ?)?\d+[.)][ \t]+(.*)", re.MULTILINE)
_BETWEEN_NAMES = re.compile(r"->|[→;,\n]")


class Entry(NamedTuple):
    """A plan's step or a library's procedure, as the model wrote it."""

    name: str
    body: str


def read_plan(text: str) -> list[Entry]:
    """The numbered list after the last `Plan:`, or else anywhere. A body is a step's sub-steps."""
    entries = []
    for heading, rest in _sections(_NUMBERED, textwrap.dedent(_PLAN.split(text)[-1])):
        name, _, detail = heading.partition(":")
        entries.append(Entry(_name(name), _lines(f"{detail.strip('* ')}\n{rest}")))
    return [entry for entry in entries if entry.name]


def read_library(text: str, cut: bool) -> tuple[list[Entry], list[str]]:
    """Returns the procedures, each name once, and the names in the trace.

    If the reply was `cut` within a procedure, that one is left out.
    """
    sections, (_, *traces) = _sections(_PROCEDURE, text), _TRACE.split(text)
    if cut and sections and not _TRACE.search(sections[-1][1]):
        sections.pop()
    entries: dict[str, Entry] = {}
    for heading, rest in sections:
        if all(entry := Entry(_name(heading), _lines(_TRACE.split(rest)[0]))):
            entries.setdefault(entry.name.casefold(), entry)
    trace = _PROCEDURE.split(traces[-1])[0] if traces else ""
    names = map(_name, _BETWEEN_NAMES.split(trace))
    return list(entries.values()), list(filter(None, names))


def _sections(heading: re.Pattern[str], text: str) -> list[tuple[str, str]]:
    _, *parts = heading.split(text)
    return list(zip(parts[::2], parts[1::2], strict=True))


def _name(text: str) -> str:
    """One line, without markup, numbering or anything that parts names. Empty for `<a blank>`."""
    text = _BETWEEN_NAMES.sub(" ", re.sub(r"^\W*\d+[.)]\s", "", text)).replace(":", " ")
    name = " ".join(text.replace("*", "").split())[:_LONGEST_NAME].strip(" -#_`'\".")
    return "" if re.fullmatch(r"<[^<>]*>", name) else name


def _lines(text: str) -> str:
    return "\n".join(line for line in map(str.strip, text.splitlines()) if line.strip("`-*#"))
