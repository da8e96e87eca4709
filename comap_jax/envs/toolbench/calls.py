"""An action is one line: a function's name, and its arguments as a JSON object.

Other spellings are read as literals. Nothing is ever evaluated.
"""

import ast
import json
import re
from typing import Any, NamedTuple

FINISH, GIVE_ANSWER, GIVE_UP = "Finish", "give_answer", "give_up_and_restart"

_WRAPPING = re.compile(r"\A(?:<tool_call>|```json|[`\s])+|(?:</tool_call>|(?<!`)`++)\s*\Z")
_NAMED = re.compile(r"(?:functions\.)?([\w^]*)[\s:,]*(?:(?i:action input:))?\s*(.*)", re.DOTALL)
_STRING = re.compile(r'(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*')
_RETURN_TYPE = re.compile(r'"return_type":\s*"(\w*)"')
_FINAL_ANSWER = re.compile(r'"final_answer":\s*"(.*?)(?:"[\s,})]*(?:"return_type".*)?)?\Z', re.S)
_ODD_ESCAPE = re.compile(r"""\\[^'"nrtu]""")
_UNPRINTABLE = re.compile("[\x85\u2028\u2029\ud800-\udfff]")
_UNREADABLE = ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError


class Call(NamedTuple):
    """An action as parsed: the name of a function, and its arguments."""

    name: str
    arguments: dict[str, Any] | None
    """None if they cannot be read."""
    unread: str = ""
    """The text that stood in their place."""

    @property
    def input(self) -> str:
        """The arguments in one spelling: sorted, but a final answer comes last."""
        if self.arguments is None:
            return self.unread
        names = sorted(self.arguments, key=lambda name: (name == "final_answer", name))
        return one_line({name: self.arguments[name] for name in names})

    def __str__(self) -> str:
        return f"{self.name} {self.input}"


def answer(text: str) -> Call:
    return Call(FINISH, {"return_type": GIVE_ANSWER, "final_answer": text})


def give_up() -> Call:
    return Call(FINISH, {"return_type": GIVE_UP})


def final_answer(call: Call) -> str:
    """Returns the answer that a call gives, which is empty if it gives none."""
    arguments = call.arguments or {}
    given = arguments.get("final_answer")
    if (call.name, arguments.get("return_type")) != (FINISH, GIVE_ANSWER) or given is None:
        return ""
    return given.strip() if isinstance(given, str) else one_line(given)


def parse(action: str) -> Call:
    """Reads `f {"a": 1}`, `f({'a': 1})`, `f(a=1)`, `{"name": "f", "arguments": {"a": 1}}`."""
    call = _parse(action)
    return _parse(" ".join(action.split())) if call.arguments is None else call


def command(action: str) -> str:
    call = parse(action)
    return " ".join(action.split()) if call.arguments is None else str(call)


def one_line(value: Any) -> str:
    """JSON that keeps its letters, and is one line of valid Unicode."""
    return printable(json.dumps(value, ensure_ascii=False))


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def unescaped(text: str) -> str:
    """Reads the inside of a JSON string, up to its closing quote or to where it was cut off."""
    match = _STRING.match(text)
    assert match
    return json.loads(f'"{match[0]}"', strict=False)


def _parse(action: str) -> Call:
    match = _NAMED.match(_WRAPPING.sub("", action).strip())
    assert match
    name, rest = match.groups()
    arguments = _arguments(rest)
    if not name:
        match arguments:
            case {"name": str(name), "arguments": inner} if re.fullmatch(r"[\w^]+", name):
                rest = inner if isinstance(inner, str) else json.dumps(inner)
                arguments = _arguments(rest)
            case _:
                return Call("", None, rest)
    if name == FINISH and arguments is None:
        arguments = _salvaged(rest)
    return Call(name, None, rest) if arguments is None else Call(name, arguments)


def _arguments(text: str) -> dict[str, Any] | None:
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    odd = _ODD_ESCAPE.search(text.replace("\\\\", ""))  # Python's parser would print a warning.
    for read in (_json,) if odd else (_json, ast.literal_eval, _keywords):
        try:
            if isinstance(value := read(text), dict):
                return json.loads(json.dumps(value, allow_nan=False))
        except _UNREADABLE:
            continue
    return None


def _json(text: str) -> Any:
    """What follows the object is dropped, as a full stop might."""
    return json.JSONDecoder(strict=False).raw_decode(text or "{}")[0]


def _keywords(text: str) -> dict[str | None, Any] | None:
    constants = {"true": True, "false": False, "null": None}
    match ast.parse(f"f({text})", mode="eval").body:
        case ast.Call(func=ast.Name(), args=[], keywords=given) if all(k.arg for k in given):
            return {
                k.arg: constants[k.value.id]
                if isinstance(k.value, ast.Name) and k.value.id in constants
                else ast.literal_eval(k.value)
                for k in given
            }
    return None


def _salvaged(text: str) -> dict[str, Any] | None:
    """An answer that was cut off, or has stray quotes, counts, as in the official runner."""
    if not (kind := _RETURN_TYPE.search(text)):
        return None
    if not (said := _FINAL_ANSWER.search(text)):
        return {"return_type": kind[1]}
    mended = re.sub(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|["\\]', _escape, said[1].rstrip("\\"))
    return {"return_type": kind[1], "final_answer": unescaped(mended)}


def _escape(match: re.Match[str]) -> str:
    return match[1] or f"\\{match[0]}"
