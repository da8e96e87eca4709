"""The parser of a model's replies: local, from a server, or in a file of episodes.

A reply has *reasoning*, which a thinking model writes for itself, and an *answer*. An agent's
answer has an *action*, and perhaps a *thought* before it. Parsing takes linear time.
"""

import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from comap_jax.errors import SURROGATE, shortened

_THINK = r"(?:seed:|mm:)?think|thinking|thought|reasoning"
REASONING_TAG = re.compile(
    rf"(?P<opens><(?:{_THINK})>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel>thought"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>|\Aanalysis(?=[A-Z]))"
    rf"|</(?:{_THINK})>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<channel\|>|assistantfinal"
    r"|(?:<\|end\|>)?(?:<\|start\|>assistant)?"
    r"(?:<\|channel\|>final[^<]{0,9}(?:<\|constrain\|>\w{0,9})?<\|message\|>"
    r"|<\|channel\|>commentary(?= to=))"
)
_END_OF_TURN = re.compile(r"<\|(?:return|end|call)\|>\s*\Z")
_ARGUMENTS = re.compile(  # Of a command: a JSON object, perhaps cut off, or WebShop's brackets.
    r'\{\s*+(?:"(?:[^"\\\n]|\\.)*+"?(?:[\s:,\[\]{}\d.+-]|true|false|null)*+)++'
    r"|(?<=\w)\[(?!/?THINK\])[^\[\]\n]*+\]"
)


def _label(words: str) -> str:
    """The pattern of `Action:`, `Action 3:`, `**Action:**`, `**Action**:` and `**Action: `."""
    return (
        rf"(?P<opened>[*_`]{{0,3}}+)(?:{words})(?: ?#?\d{{1,4}})?"
        r"(?:(?P=opened) ?[:\uff1a]| ?[:\uff1a](?P=opened)|(?P<left_open> ?[:\uff1a]))"
    )


_LINE = r"^[ \t]*+(?:#{1,6} +)?"
_ITEM = rf"{_LINE}(?:(?:[-*+>]|\d{{1,3}}[.)]) +)?"
_ANY_ACTION = _label(r"(?i:(?:(?:my |next |final |chosen ){1,2})?action)")
_TAG = r"<(?P<tag>action|answer|tool_call)>"
_THOUGHT = re.compile(
    rf"\s*+(?:```\w*\n)?(?:#{{1,6}} +|[-*] |1\. )?(?:{_label('thought|reasoning')}"
    r"|(?:(?<=# )|\*\*)(?:thought|reasoning)\**\n)",
    re.IGNORECASE,
)
_MARKS = [  # What comes before an action, the surest first, and whether only a thought ends so.
    (re.compile(pattern, re.MULTILINE), after_thought)
    for pattern, after_thought in (
        (rf"{_LINE}(?:{_label('Action|ACTION')}|(?i:{_TAG}))", False),
        (r"^[ \t]*+(?:#{1,6} +\**|\*\*)(?i:action)(?: \d{1,4})?\**[ \t\r]*+$", False),
        (r"^[ \t]*+to=(?:functions\.)?(?P<function>[\w.]++)[^{\n]{0,40}<\|message\|>", False),
        (rf"(?i){_TAG}(?=[^<]*+</(?P=tag)>[ \t\r.*`]*+$|\s*+(?:\{{|<function=))", False),
        (rf"{_ITEM}{_ANY_ACTION}", False),
        (rf"(?<= )(?=\*\*){_ANY_ACTION}", False),
        (rf"(?<=[.!?;]) *+{_ANY_ACTION}", True),
        (rf"(?<![^\s,]){_label('Action|ACTION')}", True),
        (r"(?<=[.:!?])[ \t\r]*+\n\s*+(?=```|`[^`\n]++`\s*+\Z)", False),
        (r"(?<=:)[ \t\r]*+\n\s*+(?=\*\*[^*\n]++\*\*\s*+\Z)", False),
    )
]
_LEAD = re.compile(r"\s*+(?:(?:```|~~~)[\w-]*+[ \t\r]*+\n(?!```)\s*+)?(?:> (?=[^\W\d]|[*`]))?")
_STARTS_A_SENTENCE = re.compile(r"\A[\r\n.!?]?\Z")  # The character before it, if any.
_BULLET = re.compile(r"(?:[-*]|1\.) (?=[^\W\d]|[*`])")
_CODE = re.compile(r"(`{1,3}+)\s*+(.*?[^`])\1(?!`)(?P<rest>.*)", re.DOTALL)
_EMPHASIS = re.compile(r"(\*{1,3}+|_{1,2}+)([\w`](?:.*?\S)??)\1(?:\.| +[(—\-].*)?", re.S)
_INPUT = re.compile(rf"\s*+(?i:{_label('action input')})?\s*+(?:```\w*+\s*+|`)?(?=\{{)")
_XML_FUNCTION = re.compile(r"<function=([\w.]++)>")
_XML_PARAMETER = re.compile(r"<parameter=(\w++)>([^<]*+)</parameter>")
_COMMAND_KEYS = {"action", "command", "cmd"}
_THOUGHT_KEYS = "thought", "reasoning"
_COMMAND_FUNCTIONS = {"act", "step", "action", "take_action", "command", "execute", "play"}
_REASONING_FIELDS = "reasoning_content", "reasoning", "thinking", "reasoning_details"


class BadMessage(ValueError):
    """A message has a form that no server is known to send, such as a part that is an image."""


class Message(NamedTuple):
    """A model's reply, split into reasoning, answer and tool calls."""

    reasoning: str
    answer: str
    calls: tuple[str, ...] = ()
    """Its tool calls, each as a command."""

    @property
    def text(self) -> str:
        """The answer with the first tool call as its action, as `parse` reads it."""
        if not self.calls:
            return self.answer
        before = parse(self.answer)
        thought = before.thought if before.marked else self.answer
        return f"{thought}\nAction: {self.calls[0]}" if thought else self.calls[0]


class Parsed(NamedTuple):
    """A part that the reply lacks is empty."""

    reasoning: str
    thought: str
    action: str
    span: tuple[int, int]
    """Where the action is in the text. In a message it is a place in `Message.text`."""
    marked: bool
    """Whether a label, a tag or a tool call names the action. If not, it is the first line."""
    rest: str = ""
    """What follows the action's line."""


def read(reply: str | Mapping[str, Any]) -> Message:
    """Splits a text, or a message in OpenAI's form, into reasoning, answer and tool calls."""
    message = {"content": reply} if isinstance(reply, str) else reply
    parts = list(_parts(message.get("content")))
    listed = message.get("tool_calls") or message.get("function_call") or []
    parts += [("call", _tool_call(c)) for c in (listed if isinstance(listed, list) else [listed])]
    field = next(filter(None, map(message.get, _REASONING_FIELDS)), None)
    reasoning = [text for _, text in _parts(field)] or [t for k, t in parts if k == "reasoning"]
    inline, answer = _without_reasoning(_joined([t for kind, t in parts if kind == "text"]))
    calls = tuple(text for kind, text in parts if kind == "call")
    return Message("\n".join([*reasoning, inline]).strip(), answer.strip(), calls)


def parse(reply: str | Mapping[str, Any], thoughts: bool = False) -> Parsed:
    """Finds the action in an agent's reply: the one that is marked, or else its first line.

    `thoughts` says that the prompt asked for a thought. Unless it did, or the reply labels one,
    `Action:` has to start a line, since a bare command may hold the word.
    """
    if not isinstance(reply, str):
        message = read(reply)
        found = parse(message.text, thoughts)
        marked = found.marked or bool(message.calls)
        return found._replace(reasoning=message.reasoning, marked=marked)
    reasoning, text = _without_reasoning(reply)
    label, masked = _THOUGHT.match(text), _masked(text)
    patterns = (p for p, after_thought in _MARKS if thoughts or label or not after_thought)
    mark = next(filter(None, (pattern.search(masked) for pattern in patterns)), None)
    thought = text[label.end() if label else 0 : mark.start() if mark else None].strip()
    if label and label["left_open"]:
        thought = thought.removesuffix(label["opened"])
    if label and not mark:
        return Parsed(reasoning, thought, "", (len(text), len(text)), False)
    action, start, stop, end = _action(text, masked, mark)
    stated, command = _from_json(action)
    thought = stated or (thought if mark else "")
    marked = bool(mark) or command != action
    return Parsed(reasoning, thought, command, (start, stop), marked, text[end:].strip(" \r\n`~"))


def answer_start(text: str) -> int:
    """Returns where the answer begins: 0 unless reasoning comes first."""
    kept = _without_reasoning(text)[1]
    start = len(kept) - len(kept.lstrip())
    return start if text[:start].strip() else 0


def lacks_opening_tag(text: str) -> bool:
    """Whether the text closes reasoning that it has not opened, since its template did."""
    tag = REASONING_TAG.search(_masked(text))
    return bool(tag and tag[0].startswith(("</", "[/", "◁/")))


def _masked(text: str) -> str:
    """Hides the arguments of commands, in which labels and tags are mere text."""
    return _ARGUMENTS.sub(lambda m: m[0][0] + re.sub(r"\S", "\0", m[0][1:]), text)


def _without_reasoning(text: str) -> tuple[str, str]:
    """Returns the reasoning, and the text with spaces in its place.

    A block lacks its opening tag if the template wrote that, and its closing tag if it was cut.
    """
    text = _END_OF_TURN.sub(lambda match: " " * len(match[0]), text)
    blocks: list[tuple[int, int]] = []
    opened, done, last = None, 0, len(text.rstrip())
    for tag in REASONING_TAG.finditer(_masked(text)):
        if tag["opens"]:
            opened = opened or tag
            continue
        is_stray = blocks and tag.end() >= last
        blocks.append((opened.start() if opened else tag.start() if is_stray else done, tag.end()))
        opened, done = None, tag.end()
    if opened and _STARTS_A_SENTENCE.search(text[done : opened.start()].rstrip(" \t")[-1:]):
        blocks.append((opened.start(), len(text)))
    kept, done = io.StringIO(newline=""), 0
    for start, stop in blocks:
        kept.write(text[done:start] + " " * (stop - start))
        done = stop
    inside = (REASONING_TAG.sub("", text[start:stop]).strip() for start, stop in blocks)
    return "\n".join(filter(None, inside)), kept.getvalue() + text[done:]


def _action(text: str, masked: str, mark: re.Match[str] | None) -> tuple[str, int, int, int]:
    """Returns the action after a mark, where it starts and stops, and where its line ends."""
    groups, start = (mark.groupdict(), mark.end()) if mark else ({}, 0)
    if tag := re.compile(rf"\s*+{_TAG}", re.IGNORECASE).match(masked, start):
        groups, start = tag.groupdict(), tag.end()
    limit = end = len(text)
    if groups.get("tag") and (tag := re.compile(f"(?i)</{groups['tag']}>").search(masked, start)):
        limit, end = tag.span()
    text, start = text[:limit], _end(_LEAD, text[:limit], start)
    if mark:
        start = _end(_BULLET, text, start)
    if name := _XML_FUNCTION.match(text, start):
        arguments = {key: value.strip() for key, value in _XML_PARAMETER.findall(text, start)}
        return _command(name[1], arguments), start, limit, end
    stop = _command_end(text, start)
    end = end if limit < end else stop
    line = text[start:stop].rstrip()
    if groups.get("function"):
        return _command(groups["function"], line), start, start + len(line), end
    if groups.get("tag") == "tool_call" and (call := _object(line)) and "name" in call:
        return _command(str(call["name"]), _given(call)), start, start + len(line), end
    if groups.get("left_open") and groups["opened"]:
        line = line.removesuffix(".").removesuffix(groups["opened"]).rstrip()
    offset, action = _unwrapped(line, bool(mark))
    start += offset
    if re.fullmatch(r"[\w.^]+", action) and (given := _INPUT.match(text, stop)):
        stop = _command_end(text, given.end())
        written = text[given.end() : stop].rstrip("` \r")
        plain, command = text[start:stop].rstrip(), _command(action, written)
        is_plain = not re.search("[*`]", text[start : given.end()]) and command.endswith("}")
        return plain if is_plain else command, start, stop, max(stop, end)
    return action, start, min(start + len(action), stop), end


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _command_end(text: str, start: int) -> int:
    """A command is one line, and as many more as its JSON arguments take."""
    line = text[start:].partition("\n")[0]
    end = start + len(line)
    if brace := re.compile(r"""[^{\n]*+(?=\{\s*+["'])""").match(text, start):
        try:
            end = max(end, json.JSONDecoder(strict=False).raw_decode(text, brace.end())[1])
        except (ValueError, RecursionError):  # It is in Python's spelling, or was cut off.
            if not line.rstrip(" \r)`*.").endswith("}"):
                end = text.rfind("}", end) + 1 or len(text)
    return end + len(text[end:].partition("\n")[0])


def _unwrapped(line: str, marked: bool) -> tuple[int, str]:
    """Takes a command out of Markdown, and says where it starts.

    Stars and underscores stay unless they enclose it. With no label before it, it must be bold.
    """
    offset, emphasis = 0, _EMPHASIS.fullmatch(line)
    if emphasis and (marked or "**" in emphasis[1]) and emphasis[1] not in _masked(emphasis[2]):
        offset, line = emphasis.start(2), emphasis[2]
    if line.startswith("```") and "```" not in line[3:]:
        return offset + 3, line[3:]
    if code := _CODE.fullmatch(_masked(line)):
        rest = line[code.start("rest") :].strip()
        inner = line[code.start(2) : code.end(2)].rstrip()
        if marked and rest.startswith("{"):
            return offset + code.start(2), f"{inner} {rest}"
        if rest in ("", ".") or (marked and "`" not in rest):
            return offset + code.start(2), inner
    return offset, line


def _from_json(action: str) -> tuple[str, str]:
    """Reads a thought and a command out of JSON. Any other object may be a command itself."""
    value = _object(action) or {}
    thought = next((value[key] for key in _THOUGHT_KEYS if key in value), None)
    if isinstance(thought, str) and (command := _passed("", value)):
        return thought, command
    if isinstance(name := value.get("name"), str) and (command := _passed(name, _given(value))):
        return "", command
    return "", action


def _object(value: Any) -> dict[str, Any] | None:
    try:
        value = json.loads(value, strict=False) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _given(call: Mapping[str, Any]) -> Any:
    return next((call[key] for key in ("arguments", "parameters", "input") if key in call), None)


def _passed(name: str, arguments: Any) -> str | None:
    """Returns the command that a call such as `act(command="look")` merely passes to the game."""
    given = {k: v for k, v in (_object(arguments) or {}).items() if k not in _THOUGHT_KEYS}
    if len(given) != 1 or "_for_" in name:  # ToolBench's APIs may have an argument `action`.
        return None
    ((key, value),) = given.items()
    passes = key in _COMMAND_KEYS or name in _COMMAND_FUNCTIONS
    return _whole(value.strip()) if passes and isinstance(value, str) else None


def _command(name: str, arguments: Any) -> str:
    """Spells a tool call as the command that it passes, or else as a name and a JSON object."""
    if (command := _passed(name, arguments)) is not None:
        return command
    if (given := _object(arguments)) is None:
        return f"{name} {arguments or ''}".strip()
    return _whole(f"{name} {json.dumps(given, ensure_ascii=False)}") if given else name


def _whole(decoded: str) -> str:
    return SURROGATE.sub("\ufffd", decoded)


def _tool_call(call: Any) -> str:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise BadMessage(f"A tool call names no function: {shortened(repr(call), 160)}")
    return _command(function["name"], _given(function))


def _parts(content: Any, nested: bool = False) -> Iterator[tuple[str, str]]:
    """Yields each part's kind, which is `text`, `reasoning` or `call`, and its text."""
    for part in content if isinstance(content, list) else [content]:
        kind = str(part.get("type", "text")) if isinstance(part, Mapping) else ""
        if isinstance(part, str):
            yield "text", part
        elif kind in ("tool_use", "tool_call", "function_call"):
            yield "call", _tool_call(part)
        elif not nested and kind and (re.search("thinking|reasoning", kind) or part.get("thought")):
            keys = "thinking", "reasoning", "text", "content", "summary"
            inner = next(filter(None, map(part.get, keys)), None)
            yield from (("reasoning", text) for _, text in _parts(inner, nested=True))
        elif kind.endswith("text") and isinstance(part.get("text"), str):
            yield "text", part["text"]
        elif part is not None:
            raise BadMessage(f"A part of its content is not text: {shortened(repr(part), 160)}")


def _joined(parts: list[str]) -> str:
    """Servers part a text anywhere. A label, or a sentence after a full stop, starts a line."""
    pieces = parts[:1]
    for before, part in itertools.pairwise(parts):
        starts = re.match(_ANY_ACTION, part) or (before[-1:] in tuple(".!?") and part[:1].isalpha())
        pieces.append(f"\n{part}" if starts and not before[-1:].isspace() else part)
    return "".join(pieces)
