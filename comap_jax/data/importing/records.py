"""Reads one record, a conversation or an episode of ours, into what it says was played."""

import dataclasses
import itertools
import json
import re
from typing import Any, NamedTuple

import msgspec

from comap_jax.data.episodes import FORMAT_VERSION
from comap_jax.errors import shortened, unknown

_SPEAKERS = {
    **dict.fromkeys(("user", "human", "tool", "observation"), "game"),
    **dict.fromkeys(("assistant", "gpt", "model"), "agent"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_ACTION_LINE = re.compile(r"(?im)^[ \t]*action:")
_ACTION = re.compile(r"\bAction:")
_THOUGHT = re.compile(r"(?i)\A\s*(?:thought:|<think>)")
_ACKNOWLEDGEMENT = re.compile(r"(?i)(?:ok|okay|sure|understood|got it)\b")
_BEFORE_JSON = re.compile(r"(?i)[^{\n]*(?:\n\s*(?:action input:\s*)?)?(?=\{)")
_AROUND_OBSERVATION = re.compile(r"(?s)\A\s*Observation:|\nAVAILABLE ACTIONS:.*")


class BadRecord(Exception):
    """Says what is wrong with one record. The others are still read."""


class Move(msgspec.Struct):
    action: str
    observation: str | None = None
    thought: str | None = None
    random: bool | None = None


class Keys(msgspec.Struct):
    """How a record may name its task: our own way, ETO's two, and AgentTraj's."""

    task_id: str | int | None = None
    game_file: str | None = None
    id: Any = None
    item_id: Any = None


@dataclasses.dataclass(frozen=True)
class Record:
    keys: Keys
    opening: str | None
    moves: list[Move]
    success: bool | None


class _Part(msgspec.Struct):
    text: str


class _Message(msgspec.Struct):
    role: str | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    content: str | list[_Part] | None = None
    value: str | None = None
    loss: bool | int | None = None
    weight: float | None = None


class _Fields(Keys):
    conversations: list[_Message] | None = None
    messages: list[_Message] | None = None
    format_version: int = FORMAT_VERSION
    initial_observation: str | None = None
    steps: list[Move] | int | None = None  # Some logs count their steps under this name.
    success: bool | int | None = None


class _Turn(NamedTuple):
    speaker: str
    text: str
    imitated: bool


def read_record(value: Any) -> Record:
    fields = _fields({"messages": value} if isinstance(value, list) else value)
    if messages := fields.conversations or fields.messages:
        opening, moves = _conversation([_turn(message) for message in messages])
    elif not isinstance(fields.steps, list):
        raise BadRecord("It has no `conversations`, `messages` or `steps`.")
    elif fields.format_version != FORMAT_VERSION:
        raise BadRecord(
            f"It has format version {fields.format_version}; this release reads {FORMAT_VERSION}."
        )
    else:
        opening, moves = fields.initial_observation, fields.steps
    if not moves:
        raise BadRecord("It holds no action.")
    return Record(fields, opening, moves, None if fields.success is None else bool(fields.success))


def _fields(value: Any) -> _Fields:
    if isinstance(value, json.JSONDecodeError):
        raise BadRecord(f"It is not JSON: {value.msg} (column {value.colno}).")
    if isinstance(value, Exception):
        raise BadRecord(f"It cannot be read as JSON: {value}.")
    try:
        fields = msgspec.convert(value, _Fields)
        msgspec.json.encode(fields)  # JSON can spell half of a character, which is not text.
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise BadRecord(f"{error}.") from error
    return fields


def _turn(message: _Message) -> _Turn:
    role = (message.role or message.sender or "").lower()
    if role not in _SPEAKERS:
        raise BadRecord(str(unknown("role", role, _SPEAKERS)))
    text = message.value if message.content is None else message.content
    if text is None:
        raise BadRecord(f"A message from {role!r} has no `content` or `value`.")
    if isinstance(text, list):
        text = "\n".join(part.text for part in text)
    imitated = message.loss != 0 and message.weight != 0
    return _Turn(_SPEAKERS[role], text.replace("\r\n", "\n"), imitated)


def _conversation(turns: list[_Turn]) -> tuple[str | None, list[Move]]:
    """Returns what the agent saw first, and its moves. Instructions and their `OK` are neither."""
    shown: list[str] = []
    moves: list[Move] = []
    for turn, following in itertools.zip_longest(turns, turns[1:]):
        if turn.speaker == "game" and moves:
            moves[-1].observation = moves[-1].observation or _observation(turn.text)
        elif turn.speaker == "game":
            shown.append(turn.text)
        elif turn.speaker == "agent" and (moves or not _acknowledges(turn, following)):
            moves.append(_move(turn, len(moves) + 1))
    return _observation(shown[-1]) if shown else None, moves


def _acknowledges(turn: _Turn, following: _Turn | None) -> bool:
    """`OK` answers an instruction, and so does a sentence that is not to be imitated."""
    said = turn.text.rpartition("</think>")[2].strip()
    if _action_mark(said) or (following and following.speaker == "agent"):
        return False
    is_aside = bool(following) and not turn.imitated and said.endswith((".", "!"))
    return is_aside or bool(_ACKNOWLEDGEMENT.match(said))


def _observation(text: str) -> str:
    return _AROUND_OBSERVATION.sub("", text).strip()


def _move(turn: _Turn, number: int) -> Move:
    """After any think block, the action follows `Action:`, or else is all that is said."""
    thinking, _, said = (part.strip() for part in turn.text.rpartition("</think>"))
    if mark := _action_mark(said):
        thought, action = said[: mark.start()], _first_command(said[mark.end() :].strip())
    else:
        thought, action = "", _first_command(said)
    if not action or (not mark and (action != said or _THOUGHT.match(said))):
        raise BadRecord(f"Reply {number} gives no action: {excerpt(turn.text)}.")
    thought = "\n".join(_THOUGHT.sub("", part).strip() for part in (thinking, thought)).strip()
    return Move(action, thought=thought or None, random=not turn.imitated or None)


def _action_mark(said: str) -> re.Match[str] | None:
    """One that starts a line comes first. Only a thought may end in another: a command holds it."""
    if said.startswith("<think>"):  # It was never closed.
        return None
    return _ACTION_LINE.search(said) or (_ACTION.search(said) if _THOUGHT.match(said) else None)


def _first_command(text: str) -> str:
    """The first line, and as many more as its JSON arguments take."""
    end = 0
    if head := _BEFORE_JSON.match(text):
        try:
            end = json.JSONDecoder(strict=False).raw_decode(text, head.end())[1]
        except (ValueError, RecursionError):  # Python's spelling, perhaps.
            end = text.rfind("}") + 1
    return (text[:end] + text[end:].partition("\n")[0]).strip()


def excerpt(text: str, length: int = 160) -> str:
    """Quotes a text for a message. A long one keeps both ends."""
    return repr(shortened(text, length))
