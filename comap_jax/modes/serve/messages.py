"""The bodies of OpenAI's chat completions: what is read of a request, and how a step is sent."""

import json
import time
import uuid
from typing import Annotated, Literal

import msgspec

from comap_jax.data.episodes import Episode
from comap_jax.errors import UserError, shortened
from comap_jax.modes.serve.conversations import Answer
from comap_jax.types import Record

MAX_MESSAGES = 2048


class _Part(msgspec.Struct):
    type: Literal["text"]
    text: str


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part] | None = None

    @property
    def text(self) -> str:
        parts = self.content or ""
        return parts if isinstance(parts, str) else "".join(part.text for part in parts)


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Metadata(msgspec.Struct):
    task: str | None = None


class ChatRequest(msgspec.Struct):
    """Its other fields are not read: the agent samples as its config says."""

    messages: Annotated[list[_Message], msgspec.Meta(max_length=MAX_MESSAGES)]
    seed: int | None = None
    metadata: _Metadata | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    tools: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=0)] | None = None

    @classmethod
    def read(cls, body: bytes) -> "ChatRequest":
        try:
            return msgspec.json.decode(body, type=cls)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UserError(f"Cannot take this request: {shortened(str(error), 300)}") from error

    def conversation(self) -> list[str]:
        """Leaves system messages out, since the agent has its own."""
        turns = [m for m in self.messages if m.role in ("user", "assistant")]
        if [m.role for m in turns] != ["user", *["assistant", "user"] * (len(turns) // 2)]:
            raise UserError(
                "The messages must be the user's observations and the assistant's actions in "
                "turn, and begin and end with an observation."
            )
        return [m.text for m in turns]


def completion(answer: Answer, model: str) -> Record:
    """The content is the action alone. `step` says how it was chosen, as a stored episode does."""
    (step,) = Episode("", False, 0.0, "", (answer.step,)).to_json()["steps"]
    del step["observation"]
    message = {"role": "assistant", "content": answer.step.action}
    read, written = answer.history_tokens, len(answer.step.tokens or ()) + 1
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
        "step": step,
    }


def events(whole: Record, request: ChatRequest) -> str:
    """Returns a completion as server-sent events. No action is known before the step ends."""
    head = {key: whole[key] for key in ("id", "created", "model")}
    head["object"], message = "chat.completion.chunk", whole["choices"][0]["message"]
    chunks: list[Record] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}], "step": whole["step"]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    ]
    if request.stream_options and request.stream_options.include_usage:
        chunks.append({"choices": [], "usage": whole["usage"]})
    lines = [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"]
    return "".join(f"data: {line}\n\n" for line in lines)
