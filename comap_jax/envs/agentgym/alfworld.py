"""AgentGym's ALFWorld server."""

import contextlib
import functools

import msgspec

from comap_jax.envs.agentgym.served import Served, ServedGame, Splits
from comap_jax.envs.alfworld import text
from comap_jax.envs.alfworld.grammar import REJECTION
from comap_jax.envs.base import Outcome
from comap_jax.envs.rooms.language import Language, condense
from comap_jax.envs.rooms.scene import TaskType

_TYPES = {
    "pick_and_place_simple": TaskType.PLACE,
    "pick_two_obj_and_place": TaskType.PLACE_TWO,
    "pick_clean_then_place_in_recep": TaskType.CLEAN,
    "pick_heat_then_place_in_recep": TaskType.HEAT,
    "pick_cool_then_place_in_recep": TaskType.COOL,
    "look_at_obj_in_light": TaskType.LIGHT,
}


class _View(msgspec.Struct):
    observation: str
    available_actions: list[str]


class _Opening(_View):
    task_type: str
    """The game's folders: `<type>-<things>-<room>/<trial>`."""


class _Reply(_View):
    reward: float
    done: bool


class _Game(ServedGame):
    def __init__(self, env: Served, handle: int, index: int) -> None:
        super().__init__(env, handle)
        reply = self._client.post("/reset", _Opening, id=handle, game=index, world_type="Text")
        self.observation, self._available = reply.observation, reply.available_actions
        kind = _TYPES.get(reply.task_type.partition("-")[0])
        self.name, self.type = reply.task_type, kind.value if kind else None

    def admissible_actions(self) -> list[str]:
        return sorted(set(self._available))

    def _send(self, action: str) -> Outcome:
        reply = self._client.post("/step", _Reply, id=self._handle, action=action)
        self._available, won = reply.available_actions, reply.reward >= 1
        is_cut = reply.done and not won  # Only the server's step limit loses a game.
        return Outcome(reply.observation, reply.reward, reply.done or won, won, is_cut)


class ServedAlfworld(Served):
    """ALFWorld's household tasks, played over HTTP on an AgentGym server."""

    name = "agentgym/alfworld"
    max_steps = 30
    workers = 1  # The server's games share TextWorld's global parsers.

    @property
    def instruction(self) -> str:  # type: ignore[override]
        return self._language.instruction(("slice O with O",))

    def usual_splits(self) -> Splits:
        return {"train": range(2420), "test": range(2420, 2620)}

    def reset(self, handle: int, index: int) -> ServedGame:
        return _Game(self, handle, index)

    def is_rejection(self, observation: str) -> bool:
        return observation.strip() == REJECTION

    def command(self, action: str) -> str:
        return self._language.command(action)

    def condense(self, observation: str) -> str:
        return condense(observation)

    def facts(self, observation: str) -> frozenset[str]:
        return text.FACTS(observation)

    def echo(self, observation: str, action: str) -> str:
        return self._language.echo(action)

    @functools.cached_property
    def _language(self) -> Language:
        """Asks a game, since `move X to Y` replaced `put X in/on Y` in the release with `help`."""
        with contextlib.closing(self.any_game()) as game:
            is_new = "help" in game.admissible_actions()
        return text.language(("move", "to") if is_new else ("put", "in/on"))
