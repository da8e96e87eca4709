"""A client of an OpenEnv server. One WebSocket is one game."""

import contextlib
import json
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from comap_jax.endpoint import MAX_BYTES, unproxied
from comap_jax.envs import options
from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.gym.seeds import Seeded
from comap_jax.envs.replay import Replayer
from comap_jax.envs.starting import Defect
from comap_jax.errors import EnvFault, UserError, missing_extra, shortened, unknown
from comap_jax.openai_client import checked_url

try:
    from websockets.exceptions import ConnectionClosed, WebSocketException
    from websockets.sync.client import connect
except ImportError:
    raise missing_extra("openenv", "openenv") from None

INVALID = "Invalid action: "
_PAUSES = 0.05, 0.2, 1.0  # A server frees a closed game's place a moment later.


class _Data(msgspec.Struct):
    observation: dict[str, Any] | None = None
    reward: float | bool | None = None
    done: bool = False
    code: str | None = None
    message: str = ""
    errors: list[dict[str, Any]] = []


class _Reply(msgspec.Struct):
    data: _Data


class OpenEnv(Seeded):
    """Forks replay, so the server must make the same game of the same seed.

    Args:
        url: The server, such as `http://localhost:8000`.
        action_field: The field that gets the agent's text. With None, that text is a JSON object.
        observation_field: The field that is shown. With None, all are, as JSON.
        instruction: The game's rules, for a pretrained model.
        success_reward: The last reward from which a finished game is won.
        workers: Games that are stepped at once.
        timeout: Seconds that a reply may take.
    """

    name = "openenv"

    def __init__(
        self,
        url: str | None = None,
        action_field: str | None = "message",
        observation_field: str | None = None,
        instruction: str = "You are playing a text game.",
        success_reward: float = 1.0,
        workers: int = 8,
        timeout: float = 120.0,
    ) -> None:
        if not url:
            raise UserError("openenv needs env.url: a running server, like http://localhost:8000.")
        self.url, self.workers, self.timeout = checked_url(url).rstrip("/"), workers, timeout
        self.action_field = action_field and options.text("action_field", action_field)
        self.shown = observation_field and options.text("observation_field", observation_field)
        self.instruction = options.text("instruction", instruction)
        self.success_reward = options.number("success_reward", success_reward)
        self.success_means = f"the game ended with a reward of {success_reward:g} or more"
        self._replayer = Replayer(self._start)

    def start(self, task: str) -> Game:
        return self._replayer.forkable(self._start(task), task)

    def check(self, split: str) -> None:
        self._start(self.tasks(split)[0]).close()

    def is_rejection(self, observation: str) -> bool:
        return observation.startswith(INVALID)

    def command(self, action: str) -> str:
        return action.strip()

    def counts(self) -> Mapping[str, int]:
        return self._replayer.counts()

    def _start(self, task: str) -> Game:
        for pause in _PAUSES:
            with contextlib.suppress(_FullError):
                return _RemoteGame(self, self.seed_of(task))
            time.sleep(pause)
        raise UserError(
            f"{self.url} admits no more games. Raise its max_concurrent_envs to twice "
            "rollout.slots, or lower rollout.slots."
        )


class _FullError(Exception):
    """The server has as many games as it admits."""


class _RemoteGame(Game):
    def __init__(self, env: OpenEnv, seed: int) -> None:
        self._env, self._open = env, contextlib.ExitStack()
        try:
            connection = connect(
                f"ws{env.url.removeprefix('http')}/ws",
                proxy=None if unproxied(env.url) else True,
                open_timeout=env.timeout,
                ping_interval=None,
                max_size=MAX_BYTES,
            )
            self._socket = self._open.enter_context(connection)
        except (OSError, WebSocketException) as error:
            raise EnvFault(f"No OpenEnv server answers at {env.url}: {error}") from error
        try:
            self.observation = self._shown(self._ask("reset", {"seed": seed}))
        except BaseException:
            self.close()
            raise

    def step(self, action: str) -> Outcome:
        field = self._env.action_field
        try:
            fields = {field: action} if field else msgspec.json.decode(action, type=dict)
        except (msgspec.DecodeError, RecursionError):
            return self._rejected("it must be a JSON object")
        data = self._ask("step", fields)
        if data.code == "VALIDATION_ERROR":
            problems = "; ".join(f"{e.get('loc')}: {e.get('msg')}" for e in data.errors)
            if field and any(e.get("type") in ("missing", "extra_forbidden") for e in data.errors):
                raise UserError(f"Set action_field in env.options. The server says {problems}.")
            return self._rejected(problems)
        self.observation, reward = self._shown(data), float(data.reward or 0)
        won = data.done and reward >= self._env.success_reward
        # The protocol has no such flag, so a game that knows of truncation puts it in a field.
        is_cut = data.done and not won and (data.observation or {}).get("truncated") is True
        return Outcome(self.observation, reward, data.done, won, is_cut)

    def close(self) -> None:
        self._open.close()

    def _rejected(self, reason: str) -> Outcome:
        self.observation = INVALID + reason
        return Outcome(self.observation, 0.0, False, False)

    def _ask(self, kind: str, data: Mapping[str, Any]) -> _Data:
        try:
            with contextlib.suppress(ConnectionClosed):  # A full server has said so, and hung up.
                self._socket.send(json.dumps({"type": kind, "data": data}))
            reply = msgspec.json.decode(self._socket.recv(self._env.timeout), type=_Reply).data
        except (OSError, WebSocketException, msgspec.DecodeError, RecursionError) as error:
            raise EnvFault(f"{self._env.url} did not answer a {kind}: {error!r}") from error
        if reply.code == "CAPACITY_REACHED":
            raise _FullError
        return reply

    def _shown(self, data: _Data) -> str:
        if (fields := data.observation) is None:
            raise Defect(f"{self._env.url} answered {data.code}: {shortened(data.message, 300)}")
        if (name := self._env.shown) and name not in fields:
            raise unknown("observation_field", name, fields)
        value = fields[name] if name else {k: v for k, v in fields.items() if k != "metadata"}
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
