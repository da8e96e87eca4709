"""A user's game, behind the interface that the method expects."""

from typing import Any

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.custom import checks, deadline
from comap_jax.errors import EnvFault, UserError


class CustomGame(Game):
    """What their game raises is a fault. What it returns wrongly is a mistake, and ends the run."""

    def __init__(
        self, name: str, theirs: Any, observation: str, timeout: float = deadline.SECONDS
    ) -> None:
        self._name, self.theirs, self.observation = name, theirs, observation
        self._timeout = timeout

    def offers(self, method: str) -> bool:
        """A method that is only inherited from `Game` does not count."""
        inherited = getattr(type(self.theirs), method, None) is getattr(Game, method)
        return callable(getattr(self.theirs, method, None)) and not inherited

    def step(self, action: str) -> Outcome:
        outcome = checks.outcome(f"{self._name}: step({action!r})", self._call("step", action))
        self.observation = outcome.observation
        return outcome

    def fork(self) -> Game:
        twin = self._call("fork")
        valid = hasattr(twin, "step") and twin is not self.theirs
        checks.expect(valid, f"{self._name}: fork()", "a new game", twin)
        return CustomGame(self._name, twin, self.observation, self._timeout)

    def admissible_actions(self) -> list[str]:
        actions = self._call("admissible_actions")
        valid = isinstance(actions, list | tuple | set) and all(isinstance(a, str) for a in actions)
        checks.expect(valid, f"{self._name}: admissible_actions()", "a list of strings", actions)
        return sorted(set(actions))

    def expert_action(self) -> str:
        return checks.text(f"{self._name}: expert_action()", self._call("expert_action"))

    def close(self) -> None:
        if self.offers("close"):
            self._call("close")

    def _call(self, method: str, *arguments: str) -> Any:
        if not self.offers(method):
            raise UserError(f"The games of {self._name} have no method {method}.")
        call = f"{method}({', '.join(map(repr, arguments))})"
        with checks.reporting(f"{self._name}: {call} failed", EnvFault):
            return deadline.within(self._timeout, getattr(self.theirs, method), *arguments)
