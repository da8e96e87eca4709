"""Serves generation requests from an OpenAI-compatible server, and pays for each only once."""

import concurrent.futures
import dataclasses
import functools
import hashlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import msgspec

from comap_jax import replies, storage
from comap_jax.data.plain_chat import PlainChat
from comap_jax.errors import EnvFault, UserError, check_version
from comap_jax.inference.requests import Costs, Generate, Reply
from comap_jax.openai_client import (
    GREETING,
    KEY_VARIABLE,
    ChatServer,
    Completion,
    Messages,
    Refused,
    request_options,
)
from comap_jax.schema import ModelConfig
from comap_jax.workdir import FORMAT_VERSION

if TYPE_CHECKING:
    from comap_jax.inference.engine import Capacity

REASONING_TOKENS = 4096
"""What a model that reasons may write beyond a reply's limit, unless `model.options` sets one."""
_LIMITS = {"max_tokens", "max_completion_tokens"}
_GREEDY = {"temperature": 0.0, "top_p": 1.0, "seed": 0}
_PROBE_TOKENS = 1024
_PATIENCE = 0.2  # Seconds between looks at whether the run is to stop.


class _Kept(msgspec.Struct):
    format_version: int
    completion: Completion


@dataclasses.dataclass
class Habits:
    """What a served model's replies have shown. Finding each out costs a request."""

    reasons: bool | None = None
    needs_room: bool = False


class ServedModel:
    """Asks `settings.concurrency` questions at once. Each reply is kept in `folder` as it comes.

    `settings` has the form of the config's `model` section. Errors name its options as `key`.
    """

    def __init__(
        self,
        settings: ModelConfig,
        folder: storage.Location | None = None,
        habits: Habits | None = None,
        key: str = "model.options",
        key_variable: str = KEY_VARIABLE,
    ) -> None:
        self._server = ChatServer(
            settings.url or "",
            settings.name,
            timeout=settings.timeout,
            retries=settings.retries,
            options=request_options(settings.options, key),
            key_variable=key_variable,
        )
        self._folder, self._key, self._lock = folder, key, threading.Lock()
        self._habits = habits or Habits()
        self._threads = concurrent.futures.ThreadPoolExecutor(settings.concurrency)

    def ask(self, messages: Messages, **sampling: Any) -> Future[Completion]:
        return self._threads.submit(self._recall_or_complete, messages, sampling)

    def greet(self, max_tokens: int) -> None:
        """Fails now if no request could succeed, or if replies would end before their text."""
        reply = self._with_room(
            functools.partial(self._server.greet, self._key),
            {"max_tokens": max_tokens, **_GREEDY},
        )
        if reply.cut and not reply.text:
            raise UserError(
                f"{self._server.model} used up its tokens before it wrote any answer. It probably "
                f"thinks first: switch that off, or raise its limit, with {self._key}."
            )

    def close(self) -> None:
        """Waits for the requests that were sent, since they are paid for, and drops the others."""
        self._server.stop_retrying()
        self._threads.shutdown(cancel_futures=True)
        self._server.close()

    def _complete(self, messages: Messages, sampling: dict[str, Any]) -> Completion:
        reply = self._with_room(functools.partial(self._server.complete, messages), sampling)
        if reply.cut and not reply.text:
            logging.getLogger(__name__).warning(
                "%s reasoned up to its limit, and gave no answer.", self._server.model
            )
        return reply

    def _with_room(self, ask: Callable[..., Completion], sampling: dict[str, Any]) -> Completion:
        """A method's limit is meant for the answer. Once reasoning takes from it, it is raised."""
        roomy = sampling | {"max_tokens": sampling["max_tokens"] + REASONING_TOKENS}
        if self._habits.needs_room:
            return self._without_cut_reasoning(ask(**roomy))
        first = self._without_cut_reasoning(ask(**sampling))
        if not (first.cut and first.reasoned) or _LIMITS & self._server.options.keys():
            return first
        self._habits.needs_room = True
        second = self._without_cut_reasoning(ask(**roomy))
        return dataclasses.replace(
            second,
            prompt_tokens=first.prompt_tokens + second.prompt_tokens,
            completion_tokens=first.completion_tokens + second.completion_tokens,
        )

    def _without_cut_reasoning(self, reply: Completion) -> Completion:
        """If the template opens the reasoning, a reply that is cut within it has no tag at all."""
        if reply.reasoned:
            self._habits.reasons = True
        if reply.reasoned or not reply.cut:
            return reply
        with self._lock:
            if self._habits.reasons is None:
                self._habits.reasons = self._probe()
        return dataclasses.replace(reply, text="", reasoned=True) if self._habits.reasons else reply

    def _probe(self) -> bool:
        """Whether the model reasons before a greeting, when it has ample room."""
        try:
            return self._server.complete(GREETING, max_tokens=_PROBE_TOKENS, **_GREEDY).reasoned
        except Refused:  # Its context is too short for any reasoning.
            return False

    def _recall_or_complete(self, messages: Messages, sampling: dict[str, Any]) -> Completion:
        if self._folder is None:
            return self._complete(messages, sampling)
        name = hashlib.sha256(msgspec.json.encode([messages, sampling])).hexdigest()
        file = self._folder / f"{name}.json"
        if storage.exists(file):
            return _read(file)
        completion = self._complete(messages, sampling)
        storage.replace(file, msgspec.json.encode(_Kept(FORMAT_VERSION, completion)))
        return completion


class ServerEngine:
    """Takes `Engine`'s place in the scheduler. All roles are one model, and nothing is scored."""

    has_full_batch = False
    """A request leaves as it is submitted, so there is never a batch to wait for."""

    def __init__(self, model: ServedModel, capacity: "Capacity", costs: Costs) -> None:
        self.capacity, self.costs = capacity, costs
        self._model, self._chat = model, PlainChat()
        self._slots: dict[Future[Completion], int] = {}

    @property
    def busy(self) -> bool:
        return bool(self._slots)

    def submit(self, slot: int, request: Generate, seed: int) -> None:
        if request.forced:
            raise ValueError("A server cannot score forced tokens.")
        reply = self._model.ask(
            self._chat.messages(request.prompt),
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=seed % 2**31,
        )
        self._slots[reply] = slot

    def advance(self) -> list[tuple[int, Reply]]:
        """Returns the replies that have come, by slot. A failure ends the run, not an episode."""
        done, _ = concurrent.futures.wait(self._slots, _PATIENCE, "FIRST_COMPLETED")
        try:
            return [(self._slots.pop(reply), self._reply(reply.result())) for reply in done]
        except EnvFault as fault:
            raise OSError(f"{fault}\nThe same command goes on from the replies so far.") from None

    def _reply(self, completion: Completion) -> Reply:
        self.costs.prompt_tokens += completion.prompt_tokens
        self.costs.generated_tokens += completion.completion_tokens
        stop = None if completion.cut else self._chat.to_user[0]
        return Reply(self._chat.encode(completion.text), (), stop, head=0.0)


def _read(file: storage.Location) -> Completion:
    try:
        kept = msgspec.json.decode(storage.read(file), type=_Kept)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{file} is damaged ({error}). Delete it to ask again.") from error
    check_version(kept.format_version, FORMAT_VERSION, file)
    # Some files hold a reply with its reasoning.
    return dataclasses.replace(kept.completion, text=replies.read(kept.completion.text).answer)
