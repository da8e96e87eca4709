"""Plays games with the `alfworld` package, which is the reference for the fast engine."""

import copy
import functools
import importlib.util
import sys
import threading
from pathlib import Path
from typing import Any

from comap_jax.envs.alfworld import game_file
from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.rooms.expert import Expert, Knowledge
from comap_jax.envs.starting import Defect
from comap_jax.errors import missing_extra

_LOCK = threading.Lock()  # TextWorld's parsers are global.


def require_package() -> None:
    """Raises `UserError` if the official engine is not installed."""
    if not all(map(importlib.util.find_spec, ("alfworld", "textworld", "fast_downward"))):
        raise missing_extra("The official engine", "alfworld")


class OfficialGame(Game):
    """A game file and the actions so far. The engine replays them if it has moved on."""

    def __init__(self, path: Path, knowledge: Knowledge) -> None:
        self._path = path
        self._actions: tuple[str, ...] = ()
        self._play()
        self._expert = Expert(knowledge, self.observation)

    def step(self, action: str) -> Outcome:
        self._actions += (action,)
        won = self._play()
        self._expert = self._expert.after(action.strip(), self.observation)
        return Outcome(self.observation, reward=float(won), done=won, success=won)

    def fork(self) -> "OfficialGame":
        return copy.copy(self)

    def admissible_actions(self) -> list[str]:
        return sorted(self._admissible)

    def expert_action(self) -> str:
        return self._expert.action()

    def _play(self) -> bool:
        with _LOCK:
            engine = _engine()
            try:
                state = engine.state_after(self._path, self._actions)
            except Exception as error:
                raise Defect(f"The official engine failed in {self._path}: {error!r}") from error
        self.observation = state.feedback
        self._admissible = state["admissible_commands"]
        return bool(state["won"])


class _Engine:
    """One TextWorld environment, and where it stands."""

    def __init__(self) -> None:
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld import EnvInfos
        from textworld.envs import PddlEnv

        self._env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
        self._path: Path | None = None
        self._actions: tuple[str, ...] = ()

    def state_after(self, path: Path, actions: tuple[str, ...]) -> Any:
        """Returns TextWorld's state after these actions, playing as few of them as it can."""
        # Until this call succeeds, the position of the engine is unknown.
        loaded, self._path = self._path, None
        played = self._actions
        if loaded != path or actions[: len(played)] != played:
            self._restart(path, load=loaded != path)
            played = ()
        for action in actions[len(played) :]:
            self._state, _, _ = self._env.step(action)
        self._path, self._actions = path, actions
        return self._state

    def _restart(self, path: Path, *, load: bool) -> None:
        arguments = sys.argv[:]  # Compiling a game overwrites them.
        try:
            if load:
                self._env.load(game_file.read_json(path))
            self._state = self._env.reset()
        finally:
            sys.argv = arguments


@functools.cache
def _engine() -> _Engine:
    """There is one per process, because each keeps a 32 MiB copy of its planner until exit."""
    return _Engine()
