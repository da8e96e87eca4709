"""A crafting task being played."""

import copy
from typing import Self

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.plancraft import expert, text
from comap_jax.envs.plancraft.recipes import RecipeBook
from comap_jax.envs.plancraft.table import GRID, OUTPUT, STORAGE, Transfer, apply
from comap_jax.envs.plancraft.tasks import Task


class CraftingGame(Game):
    """It ends when the target lies in any slot but the output, or with `impossible`."""

    def __init__(self, book: RecipeBook, task: Task, may_give_up: bool) -> None:
        self._book, self._task, self._may_give_up = book, task, may_give_up
        self._inventory, self._done, self._won = task.inventory, False, False
        self.observation = text.describe(task.target, task.inventory)

    def step(self, action: str) -> Outcome:
        had_won = self._won
        try:
            self.observation = text.OVER if self._done else self._reply(action)
        except text.UnreadableError as error:
            self.observation = str(error)
        return Outcome(self.observation, float(self._won and not had_won), self._done, self._won)

    def fork(self) -> Self:
        return copy.copy(self)

    def admissible_actions(self) -> list[str]:
        """Moves of one item or a whole stack, to the grid or to one empty slot, and smelts."""
        inventory = self._inventory
        spare = [slot for slot in STORAGE if slot not in inventory][:1]
        transfers = {
            Transfer(verb, source, destination, quantity)
            for source, (item, held) in inventory.items()
            for verb in ("move", "smelt")[: 1 + (source != OUTPUT and item in self._book.smelted)]
            for destination in [*(cell for cell in GRID if cell not in inventory), *spare]
            for quantity in (1, held)
        }
        return sorted({*map(self._spell, transfers), self.expert_action()})

    def expert_action(self) -> str:
        transfer = expert.next_transfer(self._book, self._task.target, self._inventory)
        return self._spell(transfer) if transfer else text.GIVE_UP

    def _spell(self, transfer: Transfer) -> str:
        return text.spell(transfer, self._inventory[transfer.source].item)

    def _reply(self, action: str) -> str:
        target = self._task.target
        if action:
            if not (transfer := text.parse(action, self._may_give_up)):
                self._done, self._won = True, self._task.kind == "impossible"
                return text.STOPPED
            self._inventory = apply(self._book, self._inventory, transfer)
            made = (slot != OUTPUT and s.item == target for slot, s in self._inventory.items())
            self._done = self._won = any(made)
        return text.describe(target, self._inventory)
