"""The endpoint's routes, and whom and what they refuse."""

import asyncio
import hmac
import time
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from comap_jax.errors import UserError
from comap_jax.modes.serve import messages
from comap_jax.modes.serve.conversations import Answer, Conversations

MAX_BYTES = 4 * 2**20
MAX_REQUESTS = 256
SECONDS_TO_SEND = 30.0
_JSON = "application/json"


class ChatApi:
    """`host` is the address that it listens on. With no `key`, that is the only name it answers to.

    Else a web page could reach it under a name of the page's own that points at this machine.
    """

    def __init__(self, conversations: Conversations, model: str, host: str, key: str) -> None:
        self._conversations, self._model, self._key = conversations, model, key.encode()
        self._created, self._open = int(time.time()), 0
        hosts = ["*"] if key else [host, "localhost"]
        self.app = Starlette(
            routes=[
                Route("/v1/models", self._models),
                Route(
                    "/v1/chat/completions", self._chat, methods=["POST"], max_body_size=MAX_BYTES
                ),
            ],
            middleware=[Middleware(TrustedHostMiddleware, hosts, www_redirect=False)],
            exception_handlers=dict.fromkeys(
                (HTTPException, UserError, ClientDisconnect, Exception), _failure
            ),
        )

    async def _models(self, request: Request) -> Response:
        self._admit(request)
        model = {"id": self._model, "object": "model", "created": self._created}
        return _json({"object": "list", "data": [model | {"owned_by": "comap_jax"}]})

    async def _chat(self, request: Request) -> Response:
        self._admit(request)
        # A page may post other types to any site without asking it first.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
            raise HTTPException(415, f"The content type must be {_JSON}.")
        if self._open >= MAX_REQUESTS:
            raise HTTPException(429, f"{MAX_REQUESTS} requests are open.", {"Retry-After": "1"})
        self._open += 1
        try:
            asked = messages.ChatRequest.read(await _body(request))
            whole = messages.completion(await self._answer(request, asked), self._model)
        finally:
            self._open -= 1
        if asked.stream:
            return Response(messages.events(whole, asked), media_type="text/event-stream")
        return _json(whole)

    async def _answer(self, request: Request, asked: messages.ChatRequest) -> Answer:
        """The agent stops if its caller leaves, which is all that can follow a request's body."""
        task = asked.metadata.task if asked.metadata else None
        step = self._conversations.submit(asked.conversation(), asked.seed or 0, task)
        answer, leaving = asyncio.wrap_future(step), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait((answer, leaving), return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise ClientDisconnect
            return answer.result()
        finally:
            answer.cancel()
            leaving.cancel()

    def _admit(self, request: Request) -> None:
        if "origin" in request.headers:
            raise HTTPException(403, "Web pages may not use this server.")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._key)
        if self._key and not (is_right and scheme.lower() == "bearer"):
            raise HTTPException(401, "The key is wrong.", {"WWW-Authenticate": "Bearer"})


async def _body(request: Request) -> bytes:
    try:
        return await asyncio.wait_for(request.body(), SECONDS_TO_SEND)
    except TimeoutError:
        raise HTTPException(408, f"The request took over {SECONDS_TO_SEND:g} s to send.") from None


def _failure(request: Request, error: Exception) -> Response:
    """Of the server's own faults the caller learns nothing. They are logged."""
    if isinstance(error, HTTPException):
        status, text, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, UserError | ClientDisconnect):
        status, text, headers = 400, str(error), None
    else:
        status, text, headers = 500, "The agent failed. The server's log says why.", None
    kind = "server_error" if status >= 500 else "invalid_request_error"
    body = {"error": {"message": text, "type": kind, "param": None, "code": None}}
    return _json(body, status_code=status, headers=headers)


def _json(body: object, **options: Any) -> Response:
    return Response(msgspec.json.encode(body), media_type=_JSON, **options)
