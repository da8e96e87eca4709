"""Reads a conversation's messages into an opening and moves."""

import itertools
import re
from typing import Any, NamedTuple

import msgspec

from comap_jax import replies
from comap_jax.data.importing.moves import BadRecord, Move, Weighted, excerpt
from comap_jax.errors import unknown

_SPEAKERS = {
    **dict.fromkeys(("user", "human", "observation", "environment"), "game"),
    **dict.fromkeys(("tool", "tool_response", "function", "ipython"), "game"),
    **dict.fromkeys(("assistant", "gpt", "model", "ai", "function_call", "tool_call"), "agent"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_ACKNOWLEDGEMENT = re.compile(r"(?i)(?:ok|okay|sure|understood|got it)\b")
_AROUND_OBSERVATION = re.compile(r"(?s)\A\s*Observation(?: \d{1,4})?:|\nAVAILABLE ACTIONS:.*")


class Message(Weighted):
    """OpenAI's form, or ShareGPT's. `comap_jax.replies` checks the fields of a reply."""

    role: str | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    content: str | list[Any] | None = None
    value: str | None = None
    tool_calls: Any = None
    function_call: Any = None
    reasoning_content: Any = None
    reasoning: Any = None
    thinking: Any = None
    reasoning_details: Any = None


MESSAGE_KEYS = {*Message.__struct_encode_fields__, "tool_call_id"}


class _Part(msgspec.Struct):
    """Text, or a tool's result."""

    text: str | None = None
    content: str | list["_Part"] | None = None


class Conversation(NamedTuple):
    """A chat transcript as a first observation and moves, with the names of what was not read."""

    opening: str | None
    moves: list[Move]
    unread: set[str]


def read_conversation(messages: list[Message]) -> Conversation:
    """Instructions before the task, and their `OK`, are neither opening nor moves."""
    opening, unread = None, set()
    moves: list[Move] = []
    answered = 0  # Moves that have their observation, or can no longer get one.
    speakers = list(map(_speaker, messages))
    for message, speaker, following in itertools.zip_longest(messages, speakers, speakers[1:]):
        if message.content is None:
            message.content = message.value
        if message.content is None and not (message.tool_calls or message.function_call):
            raise BadRecord(f"A message from the {speaker} has no `content` or `value`.")
        if speaker == "system":
            unread.add("system messages")
        elif speaker == "game":
            for text in _observations(message.content):
                if not moves:
                    opening = text
                elif answered < len(moves):
                    moves[answered].observation = text
                    answered += bool(text)
                else:
                    unread.add("second observations of one action")
        else:
            reply, parsed = _reply(message)
            if moves or parsed.marked or not _acknowledges(reply, message, following):
                answered = len(moves)
                moves += _moves(reply, parsed, message.is_imitated(), len(moves) + 1)
                unread |= {"text after an action"} if parsed.rest else set()
    return Conversation(opening, moves, unread)


def _speaker(message: Message) -> str:
    if (role := (message.role or message.sender or "").strip().lower()) not in _SPEAKERS:
        raise BadRecord(str(unknown("role", role, _SPEAKERS)))
    return _SPEAKERS[role]


def _observations(content: Any) -> list[str]:
    """One message may hold the results of several tool calls."""
    content = msgspec.convert(content, str | list[_Part])
    results = [] if isinstance(content, str) else [part.content for part in content]
    texts = (_text(each).replace("\r\n", "\n") for each in [*filter(None, results)] or [content])
    return [_AROUND_OBSERVATION.sub("", text).strip() for text in texts]


def _text(content: str | list[_Part]) -> str:
    if isinstance(content, str):
        return content
    if any(part.text is None and part.content is None for part in content):
        raise BadRecord("A part of an observation is not text.")
    return "\n".join(part.text or "" for part in content)


def _reply(message: Message) -> tuple[replies.Message, replies.Parsed]:
    fields = msgspec.structs.asdict(message)
    try:
        return replies.read(fields), replies.parse(fields)
    except replies.BadMessage as error:
        raise BadRecord(str(error)) from error


def _acknowledges(reply: replies.Message, message: Message, following: str | None) -> bool:
    """`OK` answers an instruction, and so does a sentence that is not to be imitated."""
    is_aside = bool(following) and not message.is_imitated() and reply.answer.endswith((".", "!"))
    return following != "agent" and (is_aside or bool(_ACKNOWLEDGEMENT.match(reply.answer)))


def _moves(
    reply: replies.Message, parsed: replies.Parsed, imitated: bool, number: int
) -> list[Move]:
    """Each tool call is a move. An action that nothing marks has to be all that is said."""
    if not parsed.action or (parsed.rest and not parsed.marked):
        raise BadRecord(f"Reply {number} gives no action: {excerpt(reply.text)}.")
    thought = f"{parsed.reasoning}\n{parsed.thought}".replace("\r\n", "\n").strip()
    actions = reply.calls or [parsed.action.replace("\r\n", "\n")]
    moves = [Move(action, random=not imitated or None) for action in actions]
    moves[0].thought = thought or None
    return moves
