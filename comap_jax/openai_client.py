"""A client of an OpenAI-compatible server, such as vLLM, llama.cpp or a hosted API."""

import collections
import dataclasses
import os
import re
import threading
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from comap_jax import replies
from comap_jax.endpoint import Endpoint, Response, Transient
from comap_jax.errors import EnvFault, UserError

KEY_VARIABLE = "OPENAI_API_KEY"
GREETING = ({"role": "user", "content": "Say hello."},)
_QUOTED_CHARACTERS = 300
# Reasons to finish. Besides OpenAI's, gateways pass on those of their providers.
_CUT = re.compile("length|max_(?:output_)?tokens|context_window", re.IGNORECASE)
_FAILED = re.compile("error|fail|abort|cancel|timeout|insufficient|overload", re.IGNORECASE)
_WITHHELD = re.compile(
    "filter|safety|sensitive|recitation|block|prohibited|refusal|malformed", re.IGNORECASE
)
_NO_MODEL = re.compile(rb'"code":\s*"model_not_found"|"param":\s*"model"')

Messages = Sequence[Mapping[str, str]]


class Refused(EnvFault):
    """The server works, and refuses one request, say for its length or for one of its fields."""


class NoAnswer(Transient):
    """The server works, and a filter withheld the answer, or the model only reasoned."""


@dataclasses.dataclass(frozen=True)
class Completion:
    """One reply. Its tokens are 0 if the server does not count them."""

    text: str
    """The answer, without any reasoning. A tool call is spelt as an action."""
    cut: bool
    """Whether it ended at the token limit."""
    prompt_tokens: int
    completion_tokens: int
    reasoned: bool = dataclasses.field(default=False, compare=False)
    """Whether it shows any sign of reasoning."""


class _Choice(msgspec.Struct):
    message: dict[str, Any]
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Details(msgspec.Struct):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: _Details | None = None


class _Body(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None
    error: Any = None


def checked_url(url: str) -> str:
    """Returns a server's address. It may hold no password or query, since configs are stored."""
    try:
        parts = urllib.parse.urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if "@" in url:
        raise UserError("A server's address may not hold a user name or a password.")
    if "?" in url or "#" in url:
        raise UserError("A server's address may not hold a query string or a fragment.")
    if not valid or url.split() != [url]:
        raise UserError(f"{url!r} is not an address like http://localhost:8000/v1.")
    return url


def request_options(text: str | None, key: str) -> dict[str, Any]:
    """Reads the further fields of a request, from the config's `key`."""
    try:
        options = msgspec.json.decode(text or "{}", type=dict[str, Any])
    except msgspec.DecodeError:
        raise UserError(f'{key} must be a JSON object, like {{"top_k": 20}}.') from None
    if own := options.keys() & {"model", "messages", "stream"}:
        raise UserError(f"{key} may not set {min(own)!r}.")
    return options


class ChatServer:
    """One model on one server. Any number of threads may share it.

    `url` is what precedes `/chat/completions`. The key, if one is needed, is in `key_variable`.
    `options` are laid over each request, and one that is None leaves its field out.
    """

    def __init__(
        self,
        url: str,
        model: str,
        *,
        timeout: float = 120.0,
        retries: int = 5,
        options: Mapping[str, Any] | None = None,
        key_variable: str = KEY_VARIABLE,
    ) -> None:
        self.url, self.model, self.options = checked_url(url), model, dict(options or {})
        if not model:
            raise UserError(f"Name the model to ask for at {url}.")
        self._key, self._variable = os.environ.get(key_variable, "").strip(), key_variable
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"${key_variable} holds characters that no key has.")
        headers = {"Authorization": f"Bearer {self._key or 'none'}"}
        self._endpoint = Endpoint(f"{url.rstrip('/')}/chat/completions", timeout, retries, headers)
        self._counts = collections.Counter(replies=0, prompt_tokens=0, completion_tokens=0)
        self._lock = threading.Lock()

    def complete(self, messages: Messages, **settings: Any) -> Completion:
        """Returns the model's reply. `settings` are the request's, such as `temperature`.

        Time-outs, lost connections, 429, 5xx and a 200 that holds no answer are tried again. Then
        it raises `EnvFault`, as it does at once if this request is `Refused`. A wrong key, model
        or path raises `UserError`.
        """
        fields = {k: v for k, v in (settings | self.options).items() if v is not None}

        def read(response: Response) -> Completion:
            self._check_status(response)
            try:
                return self._completion(response.content)
            except NoAnswer:
                if isinstance(fields.get("seed"), int):  # The same one would end alike.
                    fields["seed"] = (fields["seed"] + 1) % 2**31
                raise

        return self._endpoint.post(
            lambda: {"model": self.model, "messages": list(messages), **fields}, read
        )

    def greet(self, options_key: str, **settings: Any) -> Completion:
        """Sends a short request. If that is refused, the config's `options_key` needs a change."""
        try:
            return self.complete(GREETING, **settings)
        except Refused as refusal:
            raise UserError(
                f"{refusal}\nIf it refuses a field, leave that out with a null in {options_key}, "
                'as in {"temperature": null}.'
            ) from None

    def counts(self) -> dict[str, int]:
        """Returns the `replies`, `prompt_tokens` and `completion_tokens` so far."""
        with self._lock:
            return dict(self._counts)

    def stop_retrying(self) -> None:
        self._endpoint.stop_retrying()

    def close(self) -> None:
        self._endpoint.close()

    def _check_status(self, response: Response) -> None:
        if (status := response.status) < 300:
            return
        if status in (401, 403):  # Its text often shows a part of the key.
            cause = "refuses the key in" if self._key else "needs a key in"
            raise UserError(f"{self.url} {cause} ${self._variable} (HTTP {status}).")
        said = f"HTTP {status}: {self._quote(response.content)}"
        if status in (404, 405) or _NO_MODEL.search(response.content):
            raise UserError(
                f"{self.url} does not serve {self.model!r}. Check the model's name, and the "
                f"address, which usually ends in /v1. It answered {said}"
            )
        if status in (408, 409, 429) or status >= 500:
            raise Transient(f"{self.url} answered {said}")
        raise (Refused if status in (400, 413, 422) else EnvFault)(f"{self.url} answered {said}")

    def _completion(self, content: bytes) -> Completion:
        """Reads the body of a 200, which may still report a failure."""
        try:
            body = msgspec.json.decode(content, type=_Body)
            choice, usage = body.choices[0], body.usage or _Usage()
            message = replies.read(choice.message)
        except (msgspec.DecodeError, ValueError, IndexError, RecursionError):
            raise Transient(f"{self.url} sent no completion: {self._quote(content)}") from None
        written, raw = usage.completion_tokens or 0, choice.message.get("content")
        finish = f"{choice.finish_reason} {choice.native_finish_reason}"
        cut, details = bool(_CUT.search(finish)), usage.completion_tokens_details or _Details()
        untagged = isinstance(raw, str) and replies.lacks_opening_tag(raw)
        hidden = details.reasoning_tokens or (cut and not message.text)
        reasoned = bool(message.reasoning or untagged or hidden)
        is_silent = not (message.text or cut)
        if body.error or choice.error or _FAILED.search(finish):
            raise Transient(f"{self.url} sent a failure: {self._quote(content)}")
        if _WITHHELD.search(finish) or choice.message.get("refusal"):
            raise NoAnswer(f"{self.url} withheld the answer: {self._quote(content)}")
        if is_silent and reasoned:
            raise NoAnswer(
                f"{self.url} sent reasoning and no answer. Check that its reasoning parser suits "
                f"the model: {self._quote(content)}"
            )
        if is_silent and (raw is None or not written):  # Even a silent model writes a stop token.
            raise Transient(f"{self.url} sent an empty completion: {self._quote(content)}")
        read = usage.prompt_tokens or 0
        with self._lock:
            self._counts.update(replies=1, prompt_tokens=read, completion_tokens=written)
        return Completion(self._without_key(message.text), cut, read, written, reasoned)

    def _quote(self, content: bytes) -> str:
        text = content.decode(errors="replace")
        return repr(" ".join(self._without_key(text).split())[:_QUOTED_CHARACTERS])

    def _without_key(self, text: str) -> str:
        # Local servers are given words such as "EMPTY", which are no secret.
        return text.replace(self._key, "[key]") if len(self._key) >= 12 else text
