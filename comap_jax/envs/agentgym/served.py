"""What the three kinds of server have in common."""

import abc
import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from comap_jax.envs.agentgym.client import Client, Handles
from comap_jax.envs.base import Environment, Game, Outcome
from comap_jax.envs.replay import Replayer
from comap_jax.envs.starting import first_started
from comap_jax.envs.tuning import with_tuning
from comap_jax.errors import EnvFault, UserError, unknown

Splits = Mapping[str, Sequence[int]]

_TRIES = 3  # A handle on which a task failed to start is lost.


class _Created(msgspec.Struct):
    id: int


class ServedGame(Game):
    """One task on one handle. A subclass resets the handle as it is built."""

    name: str | None = None
    """What the server calls the task."""
    type: str | None = None

    def __init__(self, env: "Served", handle: int) -> None:
        self._client, self._handles, self._handle = env.client, env.handles, handle
        self._holds_handle = True
        self._end: Outcome | None = None

    @abc.abstractmethod
    def _send(self, action: str) -> Outcome: ...

    def step(self, action: str) -> Outcome:
        if self._end:  # Two of the servers would answer with an error.
            return Outcome(self.observation, 0.0, True, self._end.success, self._end.truncated)
        with self._using_handle():
            outcome = self._send(action)
        self.observation = outcome.observation
        self._end = outcome if outcome.done else None
        return outcome

    def close(self) -> None:
        self._release(broken=False)

    @contextlib.contextmanager
    def _using_handle(self) -> Iterator[None]:
        """After a fault, nobody knows whether the step landed, so the game cannot go on."""
        if not self._holds_handle:
            raise EnvFault("This game is closed, or was given up after a fault of its server.")
        try:
            yield
        except BaseException:
            self._release(broken=True)
            raise

    def _release(self, broken: bool) -> None:
        if self._holds_handle:
            self._holds_handle = False
            self._handles.give_back(self._handle, broken)


class Served(Environment):
    """A task id is the server's index, as a string."""

    has_expert = False
    workers = 4
    handle_key = "id"
    indices = range(0)
    """Those that can be started even where no split lists them."""
    schemes: tuple[str, ...] = ("upstream",)
    """The first is the default. `upstream` is AgentGym's own protocol."""

    def __init__(
        self,
        url: str,
        workers: int | None,
        timeout: float,
        splits: Splits | None,
        scheme: str | None,
        max_steps: int | None,
    ) -> None:
        self.scheme, self.max_steps = scheme or self.schemes[0], max_steps or self.max_steps
        if self.scheme not in self.schemes:
            raise unknown(f"{self.name} scheme", scheme, self.schemes)
        indices = splits or self.usual_splits()
        self._tasks = with_tuning({split: [*map(str, indices[split])] for split in indices})
        self._known = set().union(*self._tasks.values(), map(str, self.indices))
        self._started: dict[str, ServedGame] = {}
        self.splits = tuple(self._tasks)
        self.has_usual_splits = not splits
        self.workers = workers or self.workers
        self.client = Client(url, self.workers, timeout)
        self.handles = Handles(self.create, self._delete)
        self._replayer = Replayer(self._start, self.gist)

    @abc.abstractmethod
    def usual_splits(self) -> Splits: ...

    @abc.abstractmethod
    def reset(self, handle: int, index: int) -> ServedGame: ...

    def gist(self, observation: str) -> object:
        """What must be equal in two observations for a replay to have gone the same way."""
        return observation

    def create(self) -> int:
        return self.client.post("/create", _Created).id

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(self._tasks[split])

    def check(self, split: str) -> None:
        """Starts one of the split's highest indices: a server that has it has the others."""
        highest = sorted(self.tasks(split), key=int, reverse=True)[:_TRIES]
        faults = []
        for task in highest:
            try:
                return self._start(task).close()
            except EnvFault as fault:
                faults.append(fault)
        self.any_game().close()
        if len(faults) > 1:
            raise UserError(
                f"The server starts other tasks, but none of {', '.join(highest)}, the last of "
                f"{split}. Does it have that many? {faults[0]}"
            )

    def any_game(self) -> ServedGame:
        """Starts the first task, or else another."""
        listed = [task for tasks in self._tasks.values() for task in tasks]
        try:
            return first_started(self._start, listed, _TRIES)
        except (EnvFault, UserError) as error:
            if not isinstance(error.__cause__, EnvFault):
                raise
            raise type(error)(
                f"Is the server of {self.name} running at env.url, and is env.game what it plays? "
                f"{error}"
            ) from error

    def start(self, task: str) -> Game:
        if task not in self._known:
            example = self._tasks["train"][0]
            raise UserError(
                f"Unknown {self.name} task {task!r}. An id is an index, as {example!r}."
            )
        return self._replayer.forkable(self._start(task), task)

    def name_of(self, task: str) -> str | None:
        """Returns what the server calls a task, such as ALFWorld's `<task>/<trial>`."""
        return self._game_of(task).name

    def type_of_task(self, task: str) -> str | None:
        try:
            return self._game_of(task).type
        except EnvFault:
            return None

    def counts(self) -> Mapping[str, int]:
        own = {"handles": self.handles.created, "server_faults": self.client.faults}
        return own | self._replayer.counts()

    def close(self) -> None:
        self.handles.close()
        self.client.close()

    def _game_of(self, task: str) -> ServedGame:
        """Returns the task's latest game, since the server tells of a task only as it starts."""
        if task not in self._started:
            self._start(task).close()
        return self._started[task]

    def _start(self, task: str) -> ServedGame:
        game = self.handles.lend(functools.partial(self.reset, index=int(task)))
        self._started[task] = game
        return game

    def _delete(self, handle: int) -> None:
        self.client.post("/close", object, **{self.handle_key: handle})
