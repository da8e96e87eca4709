"""A user's game, behind the interface that the method expects."""

import operator
from typing import Any

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.custom import checks
from comap_jax.envs.custom.calls import guarded
from comap_jax.envs.starting import Defect
from comap_jax.errors import UserError

_METHODS = "step", "fork", "admissible_actions", "expert_action", "close"


class CustomGame(Game):
    """What their game raises is a fault. What it returns wrongly is a mistake, and ends the run.

    Looking up its methods may run their code, so it is built within a guarded call.
    """

    def __init__(self, name: str, theirs: Any, observation: str, timeout: float) -> None:
        self._name, self.theirs, self.observation = name, theirs, observation
        self._timeout = timeout
        self.methods = {
            method
            for method in _METHODS
            if callable(getattr(theirs, method, None))
            and getattr(type(theirs), method, None) is not getattr(Game, method)
        }
        """Those that their game has. One that is only inherited from `Game` does not count."""

    def step(self, action: str) -> Outcome:
        outcome = checks.outcome(f"{self._name}: step({action!r})", self._call("step", action))
        self.observation = outcome.observation
        return outcome

    def fork(self) -> Game:
        def fork() -> CustomGame:
            return CustomGame(self._name, self.theirs.fork(), self.observation, self._timeout)

        twin = guarded(f"{self._name}: fork() failed", Defect, self._timeout, fork)
        valid = "step" in twin.methods and twin.theirs is not self.theirs
        checks.expect(valid, f"{self._name}: fork()", "a new game", twin.theirs)
        return twin

    def admissible_actions(self) -> list[str]:
        actions = self._call("admissible_actions")
        return sorted(checks.strings(f"{self._name}: admissible_actions()", actions))

    def expert_action(self) -> str:
        return checks.text(f"{self._name}: expert_action()", self._call("expert_action"))

    def close(self) -> None:
        if "close" in self.methods:
            self._call("close")

    def _call(self, method: str, *arguments: str) -> Any:
        if method not in self.methods:
            raise UserError(f"The games of {self._name} have no method {method}.")
        what = f"{self._name}: {method}({', '.join(map(repr, arguments))}) failed"
        call = operator.methodcaller(method, *arguments)
        return guarded(what, Defect, self._timeout, lambda: call(self.theirs))
