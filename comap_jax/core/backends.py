"""Where a harness's model runs: on this run's devices, or on a server."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from comap_jax import storage
from comap_jax.data.chat import Chat
from comap_jax.data.plain_chat import PlainChat
from comap_jax.inference.answers import AnsweringEngine
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.replicas import Replicas, most_that_fit
from comap_jax.inference.requests import Costs
from comap_jax.inference.server import Habits, ServedModel, ServerEngine
from comap_jax.model.transformer import Transformer
from comap_jax.openai_client import KEY_VARIABLE
from comap_jax.schema import ModelConfig
from comap_jax.training.mesh import device_memory, replica_meshes, reshard_for_rollout
from comap_jax.training.trainer import Trainer
from comap_jax.types import Params, RoleParams

NewEngine = Callable[[Costs], Engine]


class Backend(Protocol):
    """A model that generates and, unless it is on a server, is trained."""

    chat: Chat
    max_positions: int
    trainer: Trainer

    def replicas(self, params: RoleParams, sizes: Capacity) -> int:
        """Returns how many copies of these roles play on a host."""

    def engines(
        self, params: RoleParams, sizes: Capacity, replies: storage.Location | None, alone: bool
    ) -> contextlib.AbstractContextManager[NewEngine]:
        """Yields a maker of engines with empty caches, replicated unless they are to be `alone`.

        A server's replies are kept in a folder.
        """


@dataclasses.dataclass
class LocalBackend:
    """One frozen backbone on the run's devices, which all roles share."""

    chat: Chat
    model: Transformer
    frozen: Params
    trainer: Trainer
    wanted_replicas: int | None = None

    def __post_init__(self) -> None:
        self.max_positions = self.model.arch.max_positions

    @contextlib.contextmanager
    def engines(
        self, params: RoleParams, sizes: Capacity, replies: object, alone: bool
    ) -> Iterator[NewEngine]:
        model, mesh, chat = self.model, self.trainer.mesh, self.chat
        count = 1 if alone else self.replicas(params, sizes)
        meshes = replica_meshes(mesh, model.arch.kv_heads, count)
        frozen = reshard_for_rollout(model, self.frozen, mesh, meshes)
        copies = {role: reshard_for_rollout(model, w, mesh, meshes) for role, w in params.items()}

        def replica(i: int, costs: Costs) -> Engine:
            roles = {role: frozen[i] | weights[i] for role, weights in copies.items()}
            return AnsweringEngine(chat, model, roles, sizes, chat.stop_ids, costs, meshes[i])

        def new_engine(costs: Costs) -> Any:
            if count == 1:
                return replica(0, costs)
            return Replicas([replica(i, Costs()) for i in range(count)], costs)

        yield new_engine

    def replicas(self, params: RoleParams, sizes: Capacity) -> int:
        mesh, roles = self.trainer.mesh, list(params.values())
        device, counts = mesh.local_devices[0], (mesh.size, len(mesh.local_devices))
        if self.wanted_replicas or device.platform != "gpu":
            return self.wanted_replicas or 1
        return most_that_fit(self.model, self.frozen, roles, sizes, counts, device_memory(device))


class ServerBackend:
    """A model on an OpenAI-compatible server. Only the server knows its context."""

    max_positions = sys.maxsize
    trainer: Any = None

    def __init__(
        self,
        settings: ModelConfig,
        options_key: str = "model.options",
        key_variable: str = KEY_VARIABLE,
    ) -> None:
        self.chat: Chat = PlainChat()
        self._open = functools.partial(
            ServedModel, settings, habits=Habits(), key=options_key, key_variable=key_variable
        )

    def replicas(self, params: RoleParams, sizes: Capacity) -> int:
        return 1

    def greet(self, max_tokens: int) -> None:
        """Fails now if no request could succeed. What it finds out is not asked again."""
        with contextlib.closing(self._open()) as model:
            model.greet(max_tokens)

    @contextlib.contextmanager
    def engines(
        self, params: RoleParams, sizes: Capacity, replies: storage.Location | None, alone: bool
    ) -> Iterator[Any]:
        with contextlib.closing(self._open(replies)) as model:
            yield lambda costs: ServerEngine(model, sizes, costs)
