"""Who answers a call: the task's tree, the cache, the virtual server or the simulator."""

import hashlib
import json
import threading
from pathlib import Path
from typing import Any

import filelock
import msgspec

from comap_jax import storage
from comap_jax.envs.toolbench import files, servers, text
from comap_jax.envs.toolbench.cache import Cache
from comap_jax.envs.toolbench.calls import Call
from comap_jax.envs.toolbench.functions import Function
from comap_jax.envs.toolbench.queries import Task
from comap_jax.errors import EnvFault, UserError
from comap_jax.openai_client import ChatServer

FORMAT_VERSION = 1


class _Kept(msgspec.Struct):
    format_version: int
    call: str = ""
    source: str = ""
    observation: str = ""


class Replies:
    """A server's first reply to a call is kept in `folder`, and every later game gets that one."""

    def __init__(
        self,
        cache: Cache,
        server: servers.VirtualServer | None,
        simulator: ChatServer | None,
        folder: Path,
    ) -> None:
        self.cache, self.server, self.simulator, self.folder = cache, server, simulator, folder
        events = ["tree_replies", "cache_hits", "cache_misses", "unanswered_calls"]
        events += ["kept_replies", "server_replies", "server_failures"] if server else []
        events += ["kept_replies", "simulated_replies"] if simulator else []
        self._counts = dict.fromkeys(events, 0)
        self._lock = threading.Lock()

    def observe(self, task: Task, function: Function, arguments: dict[str, Any]) -> str:
        if (recorded := task.recorded.get(str(Call(function.name, arguments)))) is not None:
            self._count("tree_replies")
            return recorded
        if (cached := self.cache.reply(function, arguments)) is not None:
            self._count("cache_hits")
            return text.observed(cached)
        self._count("cache_misses")
        if self.simulator or (self.server and function.category):
            return self._kept(function, arguments)
        self._count("unanswered_calls")
        return text.UNANSWERED

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)

    def _kept(self, function: Function, arguments: dict[str, Any]) -> str:
        call = f"{function.category}/{function.tool}/{Call(function.api, arguments)}"
        name = digest(call)
        path = self.folder / name[:2] / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):  # Against threads and processes alike.
            if path.exists():
                kept = files.read(path, _Kept)
                if kept.format_version != FORMAT_VERSION:
                    raise UserError(
                        f"{path} has format version {kept.format_version}; this release reads "
                        f"{FORMAT_VERSION}. Name another replies_dir in env.options."
                    )
                self._count("kept_replies")
            else:
                source, reply = self._ask(function, arguments)
                kept = _Kept(FORMAT_VERSION, call, source, text.observed(reply))
                storage.replace(path, json.dumps(msgspec.structs.asdict(kept)).encode())
        return kept.observation

    def _ask(self, function: Function, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if self.server and function.category:
            try:
                reply = self.server.reply(function, arguments)
            except EnvFault:
                self._count("server_failures")
                if not self.simulator:
                    raise
            else:
                self._count("server_replies")
                return self.server.url, reply
        assert self.simulator
        reply = servers.simulate(self.simulator, function, arguments, self.cache.entries(function))
        self._count("simulated_replies")
        return self.simulator.model, reply

    def _count(self, event: str) -> None:
        with self._lock:
            self._counts[event] += 1


def digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
