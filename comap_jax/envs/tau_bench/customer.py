"""The customer: a chat model, or a script."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import filelock
import msgspec

from comap_jax import storage
from comap_jax.envs import files
from comap_jax.envs.toolbench.servers import complete
from comap_jax.errors import check_version
from comap_jax.openai_client import ChatServer

STOP = "###STOP###"
FORMAT_VERSION = 1
_GREETING = "Hello. What can I do for you?"
_ROLE = f"""\
You are a customer in a chat with a company's support agent. Your situation is below. Write only \
your next message, short and in your own words. Bring up one thing at a time, and give a detail \
only when it is needed. If you are asked for something that your situation does not tell you, say \
that you do not know: never invent it. Once all that you came for is settled, or cannot be done, \
write {STOP} and nothing else.

Your situation: """

Customer = Callable[[str, str, tuple[str, ...]], str]
"""Gives the next message from a task's id, its instruction and the dialogue, which it opens."""


def scripted(task: str, instruction: str, dialogue: tuple[str, ...]) -> str:
    """States the whole instruction, agrees to everything, and leaves at a goodbye."""
    if not dialogue:
        return f"Here are my notes, in which 'you' is me. {instruction}"
    if "goodbye" in dialogue[-1].lower():
        return STOP
    return "Yes, go ahead. My notes say all that I know. Say goodbye once everything is settled."


class _Kept(msgspec.Struct):
    format_version: int
    reply: str = ""


class Simulated:
    """Its first reply in a dialogue is kept in `folder`, so forks, resumes and later runs agree."""

    def __init__(self, server: ChatServer, folder: Path) -> None:
        self._server, self._folder = server, folder

    def __call__(self, task: str, instruction: str, dialogue: tuple[str, ...]) -> str:
        messages = [{"role": "system", "content": _ROLE + instruction}]
        for turn, text in enumerate((_GREETING, *dialogue)):
            messages.append({"role": "assistant" if turn % 2 else "user", "content": text})
        server = self._server
        request = json.dumps([server.url, server.model, server.options, task, messages])
        name = hashlib.sha256(request.encode()).hexdigest()[:32]
        path = self._folder / name[:2] / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):  # Against threads and processes alike.
            if not path.exists():
                reply = complete(server, messages, temperature=1.0).text
                storage.replace(path, msgspec.json.encode(_Kept(FORMAT_VERSION, reply)))
            kept = files.read_json(path, _Kept)
        check_version(kept.format_version, FORMAT_VERSION, path)
        return kept.reply
