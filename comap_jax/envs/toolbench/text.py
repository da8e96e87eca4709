"""What the agent reads: the rules, a task's opening, and the replies."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from comap_jax.envs.toolbench import calls
from comap_jax.envs.toolbench.functions import LEAD_IN, Function

REPLY_LENGTH = 1024
_EXAMPLE_LENGTH = 128

INSTRUCTION = f"""\
Serve the user's request with the functions that are listed after it. A command is one line: a \
function's name, then its arguments as a JSON object, as in
weather_for_sky {{"city": "Oslo", "days": 2}}
When you have what was asked for, end with an answer that covers every part of the request, since \
the user sees nothing else:
{calls.answer("...")}
If the functions cannot serve the request, end with
{calls.give_up()}"""
PIECES = r'Finish \{"return_type": "give_answer", "final_answer": "| ?\w+| ?[^\w\s]+'

# The benchmark's own replies. Those about Finish's arguments are not JSON.
ANSWERED = '{"response":"successfully giving the final answer."}'
GAVE_UP = '{"response":"chose to give up and restart"}'
NO_RETURN_TYPE = '{error:"must have "return_type""}'
NO_FINAL_ANSWER = '{error:"must have "final_answer""}'
BAD_RETURN_TYPE = '{error:""return_type" is not a valid choice"}'
_UNKNOWN, _UNPARSED = "No such function name:", "Tool input parse error..."
_REJECTIONS = '{error:"', f'{{"error": "{_UNKNOWN}', f'{{"error": "{_UNPARSED}'
_NO_ERROR = '{"error": "", "response": '
_FUNCTIONS = "\nFunctions:\n"


def observed(reply: Any) -> str:
    """A reply as the official runner shows it: ASCII JSON, cut to its length."""
    text = json.dumps(reply)
    return text if len(text) <= REPLY_LENGTH else f"{text[:REPLY_LENGTH]}..."


def error(message: str) -> str:
    return observed({"error": message, "response": ""})


def unknown_function(name: str) -> str:
    return error(f"{_UNKNOWN} {name}")


BAD_ARGUMENTS = error(f"{_UNPARSED}\n")
UNANSWERED = error("No reply is recorded for this call.")


def is_rejection(observation: str) -> bool:
    return observation.startswith(_REJECTIONS)


def opening(query: str, functions: Sequence[Function], tools: Mapping[str, str]) -> str:
    """The query, what is known of its `tools`, and one line of JSON for each function."""
    described = "".join(f"\nTool {name}: {about}" for name, about in tools.items())
    schemas = "\n".join(calls.one_line(function.schema) for function in functions)
    return calls.printable(f"Request: {query.strip()}{described}{_FUNCTIONS}{schemas}")


def condense(observation: str) -> str:
    """Writes schemas as signatures, and takes a reply out of its envelope and its escapes."""
    if observation.startswith(_NO_ERROR):
        body = observation.removeprefix(_NO_ERROR)
        body = calls.unescaped(body[1:]) if body.startswith('"') else body.removesuffix("}")
        cut = "..." if observation.endswith("...") and not body.endswith("...") else ""
        return calls.printable(" ".join(f"Result: {body}{cut}".split()))
    head, mark, schemas = observation.rpartition(_FUNCTIONS)
    try:
        lines = [_signature(json.loads(line)) for line in schemas.split("\n")] if mark else []
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return observation  # It is not an opening as we write it.
    return calls.printable(head + mark + "\n".join(lines)) if lines else observation


def _signature(schema: dict[str, Any]) -> str:
    about = schema["description"]
    if match := LEAD_IN.fullmatch(about):
        about = match["description"] or ""
    lines = [_described(schema["name"], "" if about == schema["name"] else about)]
    for name, spec in schema["parameters"]["properties"].items():
        notes = [spec.get("type", "string")]
        if name not in schema["parameters"]["required"]:
            notes.append("optional")
        if "example_value" in spec:
            notes.append(f"e.g. {calls.one_line(spec['example_value'])[:_EXAMPLE_LENGTH]}")
        lines.append(_described(f"- {name} ({', '.join(notes)})", spec.get("description", "")))
    return "\n".join(lines)


def _described(subject: str, about: str) -> str:
    return f"{subject}: {' '.join(about.split())}" if about.strip() else subject
