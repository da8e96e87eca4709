"""Stand-ins for HTTP servers, on a free port of 127.0.0.1. Each is a context manager."""

import contextlib
import dataclasses
import http.server
import itertools
import json
import threading
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any


@dataclasses.dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    """By lower-case name."""
    body: Any
    """The parsed JSON, or None."""


@dataclasses.dataclass(frozen=True)
class Response:
    body: Any = None
    """Bytes are sent as they are, and anything else as JSON."""
    status: int = 200
    headers: dict = dataclasses.field(default_factory=dict)


DROP = Response(status=0)
"""Closes the connection with no reply."""
HANG = Response(status=0)
"""Sends nothing until the server is closed."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        stand_in, url = self.server, urllib.parse.urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(
            self.command,
            url.path,
            dict(urllib.parse.parse_qsl(url.query)),
            {name.lower(): value for name, value in self.headers.items()},
            json.loads(content) if content else None,
        )
        stand_in.requests.append(request)
        reply = stand_in.respond(request)
        if reply is HANG:
            stand_in.closed.wait()
        elif isinstance(reply, Iterator):
            with contextlib.suppress(OSError):  # The client gave up.
                for chunk in itertools.takewhile(lambda _: not stand_in.closed.is_set(), reply):
                    self.wfile.write(chunk)
        elif reply is not DROP:
            self.reply(reply if isinstance(reply, Response) else Response(reply))

    do_GET = do_POST = serve

    def reply(self, response):
        body = response.body
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(response.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (usual | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Answers with `respond(request)`: a `Response`, any JSON value, or an iterator of raw bytes.

    It keeps the `requests`.
    """

    request_queue_size = 128

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.requests = []
        self.closed = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        """From now on, connections to `url` are refused."""
        self.closed.set()
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.close()


def endless(head, chunk, seconds=0.0):
    """A reply that begins with `head`, and then repeats `chunk` for ever."""
    yield head
    while True:
        time.sleep(seconds)
        yield chunk


def record_pauses(monkeypatch):
    """Returns the list to which the seconds between tries are added, in place of waiting."""
    pauses = []
    monkeypatch.setattr("comap_jax.endpoint.Endpoint._pause", lambda _, s: pauses.append(s))
    return pauses


def proxy(monkeypatch):
    """Returns a server that the environment names as the proxy for every host."""
    server = Server(lambda _: Response(status=502))
    for name in "http_proxy", "all_proxy":
        monkeypatch.setenv(name, server.url)
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    return server


def failure(status, message="It failed.", **fields):
    """An error in OpenAI's form, which asks to be retried at once."""
    return Response({"error": {"message": message, **fields}}, status, {"retry-after-ms": 1})


def completion(text, *, prompt_tokens=0, finish_reason="stop", **fields):
    """A chat completion, in which each word is a token."""
    message = {"role": "assistant", "content": text, **fields}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len((text or "").split())}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage | {"total_tokens": sum(usage.values())},
    }


class ScriptedChat(Server):
    """An OpenAI-compatible server of one `model`, which asks for `key` if there is one.

    `script` is a list of replies, of which the last is repeated, or a function of the request's
    body. A reply is the model's text, or anything that a `Server` can send.
    """

    def __init__(self, script, *, model="scripted", key=None):
        self.script, self.model, self.key = script, model, key
        self._turns = 0
        self._lock = threading.Lock()
        super().__init__(self._chat)
        self.url += "/v1"

    @property
    def prompts(self):
        """The text of each request's messages, joined."""
        return [_text(request.body) for request in self.requests]

    def _chat(self, request):
        sent = request.headers.get("authorization")
        if (request.method, request.path) != ("POST", "/v1/chat/completions"):
            return Response({"detail": "Not Found"}, 404)
        if self.key and sent != f"Bearer {self.key}":
            return failure(401, f"Wrong key: {sent}", code="invalid_api_key")
        if request.body["model"] != self.model:
            return failure(404, "No such model.", code="model_not_found")
        reply = self.script(request.body) if callable(self.script) else self._next()
        if isinstance(reply, str):
            return completion(reply, prompt_tokens=len(_text(request.body).split()))
        return reply

    def _next(self):
        with self._lock:
            self._turns += 1
            return self.script[min(self._turns, len(self.script)) - 1]


def _text(body):
    return "\n".join(message["content"] for message in body["messages"])
