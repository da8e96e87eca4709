"""AgentGym's ScienceWorld server."""

import math
import re

import msgspec

from comap_jax.envs.agentgym.served import Served, ServedGame, Splits
from comap_jax.envs.base import Outcome
from comap_jax.envs.scienceworld import facts, text
from comap_jax.envs.scienceworld.tasks import VARIATIONS, Task, official_splits
from comap_jax.errors import UserError

_SERVED = (  # In the simulator's order, without the tasks on growing, slopes and genetics.
    "boil",
    "melt",
    "freeze",
    "change-the-state-of-matter-of",
    "use-thermometer",
    "measure-melting-point-known-substance",
    "measure-melting-point-unknown-substance",
    "power-component",
    "power-component-renewable-vs-nonrenewable-energy",
    "test-conductivity",
    "test-conductivity-of-unknown-substances",
    "find-living-thing",
    "find-non-living-thing",
    "find-plant",
    "find-animal",
    "chemistry-mix",
    "chemistry-mix-paint-secondary-color",
    "chemistry-mix-paint-tertiary-color",
    "lifespan-longest-lived",
    "lifespan-shortest-lived",
    "lifespan-longest-lived-then-shortest-lived",
    "identify-life-stages-1",
    "identify-life-stages-2",
)
TASKS = [Task(name, variation) for name in _SERVED for variation in range(VARIATIONS[name])]
"""By the server's index."""

_TICKS = 100  # The server ends a game that has taken more, and cannot be told otherwise.
_NO_TIME = "You can't wait that long: the time that is left is needed for other actions."


class _Opening(msgspec.Struct):
    task_name: str
    var_num: int
    task_description: str
    observation: str


class _Reply(msgspec.Struct):
    observation: str
    score: float
    done: bool


class _Game(ServedGame):
    """Rewards add up to the best score so far, from 0 to 1, as they do in `scienceworld`.

    A turn takes at most one tick, but for what it waits. A wait for more than the `spare` ticks
    is refused here, since the server would then end the game before its last turn.
    """

    def __init__(self, env: Served, handle: int, index: int, spare: float) -> None:
        super().__init__(env, handle)
        reply = self._client.post("/reset", _Opening, id=handle, data_idx=index)
        self.task = Task(reply.task_name, reply.var_num)
        self.observation = f"{reply.task_description}\n{reply.observation}"
        self.name, self.type = str(self.task), self.task.name
        self._best, self._spare = 0.0, spare

    def _send(self, action: str) -> Outcome:
        wait = re.search("wait(1?)", action.lower())  # The parser skips articles and spaces.
        if wait and (1 if wait[1] else 10) > self._spare:
            return Outcome(_NO_TIME, 0.0, done=False, success=False)
        reply = self._client.post("/step", _Reply, id=self._handle, action=action)
        if waited := re.match(r"You decide to wait for (\d+)", reply.observation):
            self._spare -= int(waited[1])
        gain, won = max(reply.score - self._best, 0.0), reply.score >= 100
        self._best += gain
        is_cut = reply.done and 0 <= reply.score < 100  # A failed task has a negative score.
        return Outcome(reply.observation, gain / 100, reply.done or won, won, is_cut)


class ServedScienceWorld(Served):
    """ScienceWorld's experiments, played over HTTP on an AgentGym server."""

    name = "agentgym/scienceworld"
    max_steps = 30
    # The server loads no simplifications: there is no teleporting, and doors start closed.
    instruction = text.INSTRUCTION.replace("teleport to P", "open door to P")
    pieces = text.PIECES
    success_means = "a score of 100"
    lists_actions = False  # The server has only templates and objects.
    schemes = "turns", "upstream"

    def usual_splits(self) -> Splits:
        indices = {task: index for index, task in enumerate(TASKS)}
        return {
            split: sorted(indices[task] for task in tasks if task in indices)
            for split, tasks in official_splits().items()
        }

    def reset(self, handle: int, index: int) -> ServedGame:
        spare = math.inf if self.scheme == "upstream" else _TICKS - (self.max_steps - 1)
        if spare < 0:
            raise UserError(
                f"AgentGym's server ends a game after {_TICKS} ticks, so it cannot play "
                f"{self.max_steps} turns. Lower env.max_steps, or set env.scheme=upstream."
            )
        game = _Game(self, handle, index, spare)
        if self.has_usual_splits and game.task != TASKS[index]:
            raise UserError(
                f"The server's task {index} is {game.task}, not {TASKS[index]}, so the usual "
                "splits would mix training and test tasks. Give your own, as the option `splits`."
            )
        return game

    def gist(self, observation: str) -> object:
        return text.unordered(observation)

    def is_rejection(self, observation: str) -> bool:
        return text.is_rejection(observation)

    def command(self, action: str) -> str:
        return text.command(action)

    def condense(self, observation: str) -> str:
        return text.condense(observation)

    def facts(self, observation: str) -> frozenset[str]:
        return facts.facts(observation)

    def echo(self, observation: str, action: str) -> str:
        return facts.echo(action)
