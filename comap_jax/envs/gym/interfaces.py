"""How each library's games are reset and stepped, and how their actions are spelt."""

from typing import Any

from comap_jax.errors import UserError

Step = tuple[str, float, bool, bool]
"""An observation, a reward, whether the game is over, and whether a limit has ended it."""


class Gymnasium:
    """`reset(seed=...)`, and a `step` of five values. An action is text, or a `Discrete` number."""

    opens, closes = "", ""
    rejection = "Invalid action"
    terminates_at_limit = False

    def __init__(self, theirs: Any) -> None:
        self.theirs = theirs

    @classmethod
    def command(cls, action: str) -> str:
        """Encloses a bare action as the game wants it: a wrong form can end the game."""
        action = action.strip()
        return action if cls.opens in action or not action else cls.opens + action + cls.closes

    def reset(self, seed: int) -> str:
        return self._shown(*self.theirs.reset(seed=seed))

    def step(self, action: str) -> Step:
        given: str | int = action
        space: Any = getattr(self.theirs, "action_space", None)
        if type(space).__name__ == "Discrete":
            numbers = range(space.start, space.start + space.n)
            if action not in map(str, numbers):
                return (
                    f"{self.rejection}. Give a number from {numbers[0]} to {numbers[-1]}.",
                    0,
                    False,
                    False,
                )
            given = int(action)
        observation, reward, terminated, truncated, info = self.theirs.step(given)
        is_cut = truncated and (self.terminates_at_limit or not terminated)
        return self._shown(observation, info), reward, terminated or truncated, is_cut

    def close(self) -> None:
        if hasattr(self.theirs, "close"):
            self.theirs.close()

    def _shown(self, observation: object, info: dict[str, Any]) -> str:
        if not isinstance(observation, str):
            raise UserError(f"Its observations must be text, not {type(observation).__name__}.")
        return observation


class Gem(Gymnasium):
    """The board is not in the observation, but in `info["suffix"]`."""

    opens, closes = "\\boxed{", "}"
    rejection = "did not provide a valid"
    terminates_at_limit = True

    def _shown(self, observation: object, info: dict[str, Any]) -> str:
        return "\n".join(filter(None, (super()._shown(observation, info), info.get("suffix"))))


class TextArena(Gymnasium):
    """An observation is the game's new messages. The reward and its reason come at the end."""

    opens, closes = "[", "]"
    rejection = "invalid move"

    def reset(self, seed: int) -> str:
        self.theirs.reset(num_players=1, seed=seed)
        return self._messages()

    def step(self, action: str) -> Step:
        done, _ = self.theirs.step(action)
        if not done:
            return self._messages(), 0, False, False
        messages, (rewards, details) = self._messages(), self.theirs.close()
        shown = "\n".join(filter(None, (messages, details[0].get("reason"))))
        return shown, rewards[0], True, False

    def close(self) -> None:
        """Its `close` only reports the rewards."""

    def _messages(self) -> str:
        player, seen = self.theirs.get_observation()
        if isinstance(seen, str):  # A wrapper has joined them.
            return seen
        return "\n".join(message for sender, message, _ in seen if sender != player)


def interface_of(theirs: object) -> type[Gymnasium]:
    """Tells by the libraries that its class derives from, without importing any."""
    libraries = {base.__module__.partition(".")[0] for base in type(theirs).__mro__}
    return TextArena if "textarena" in libraries else Gem if "gem" in libraries else Gymnasium
