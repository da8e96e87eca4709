"""One conversation with a customer, and the benchmark's reward."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.tau_bench.customer import STOP
from comap_jax.envs.tau_bench.database import Database, call
from comap_jax.envs.tau_bench.domain import Domain, Task
from comap_jax.envs.toolbench import calls

RESPOND, TRANSFER, UNKNOWN = "respond", "transfer_to_human_agents", "Unknown action"
REJECTIONS = "Error: ", UNKNOWN


class Conversation(Game):
    """It ends when the customer leaves, or with a transfer. Only then is it scored."""

    def __init__(self, domain: Domain, task: Task, reply: Callable[[tuple[str, ...]], str]) -> None:
        self._domain, self._task, self._reply = domain, task, reply
        self.database = Database(domain.tables)
        self.observation = reply(())
        self._dialogue: tuple[str, ...] = (self.observation,)

    def step(self, action: str) -> Outcome:
        (name, arguments, _), done = calls.parse(action), False
        if name != RESPOND and name not in self._domain.tools:
            self.observation = f"{UNKNOWN} {name}"
        elif arguments is None:
            self.observation = "Error: the arguments must be a JSON object"
        elif name != RESPOND:
            self.database, reply = call(self.database, self._domain.tools[name], arguments)
            self.observation, done = calls.printable(reply), name == TRANSFER
        elif isinstance(content := arguments.get("content"), str):
            dialogue = *self._dialogue, calls.printable(content)
            self.observation = self._reply(dialogue)
            self._dialogue, done = (*dialogue, self.observation), STOP in self.observation
        else:
            self.observation = f'Error: {RESPOND} takes {{"content": "your message"}}'
        won = done and is_fulfilled(self._domain, self._task, self.database, self._dialogue[1::2])
        return Outcome(self.observation, float(won), done, won)

    def fork(self) -> Self:
        return copy.copy(self)


def is_fulfilled(domain: Domain, task: Task, database: Database, said: Sequence[str]) -> bool:
    """Whether the records are as the gold calls leave them, and each required string was said."""
    gold = Database(domain.tables)
    for action in (action for action in task.actions if action.name in domain.tools):
        gold, _ = call(gold, domain.tools[action.name], action.kwargs)
    messages = [message.lower().replace(",", "") for message in said]
    was_said = all(any(output.lower() in m for m in messages) for output in task.outputs)
    return was_said and database.changes() == gold.changes()
