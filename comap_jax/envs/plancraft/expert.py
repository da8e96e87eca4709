"""Turns the planner's next craft into the next action. It reads nothing but the inventory."""

import collections

from comap_jax.envs.plancraft.planner import Craft, plan
from comap_jax.envs.plancraft.recipes import RecipeBook
from comap_jax.envs.plancraft.table import GRID, OUTPUT, STORAGE, Inventory, Transfer, on_grid


def next_transfer(book: RecipeBook, target: str, inventory: Inventory) -> Transfer | None:
    """Returns None if the target is out of reach."""
    stock = collections.Counter[str]()
    for slot, (item, quantity) in inventory.items():
        stock[item] += quantity * (slot != OUTPUT)
    if OUTPUT in inventory and inventory[OUTPUT].item == target:
        return _put_away(book, inventory, OUTPUT)
    if not (crafts := plan(book, target, +stock)):
        return None
    if (craft := crafts[0]).recipe.kind != "smelting":
        return _lay_out(book, inventory, craft)
    source = next(s for s, stack in inventory.items() if s and stack.item == craft.items[0])
    quantity = min(crafts.count(craft), inventory[source].quantity)
    room = _room(book, inventory, craft.recipe.result, quantity)
    return Transfer("smelt", source, room, quantity)


def _lay_out(book: RecipeBook, inventory: Inventory, craft: Craft) -> Transfer:
    """Clears what does not belong on the grid, fills the first empty cell, or takes the result."""
    wanted = dict(zip(craft.recipe.cells, craft.recipe.ingredients, strict=True))
    unplaced = list(craft.items)
    for cell, item in on_grid(inventory).items():
        if item not in unplaced or item not in wanted.pop(cell, ()):
            return _put_away(book, inventory, cell)
        unplaced.remove(item)
    for cell, choices in wanted.items():
        for source, (item, quantity) in inventory.items():
            is_spare = source in STORAGE or (source in GRID and quantity > 1)
            if is_spare and item in unplaced and item in choices:
                return Transfer("move", source, cell, 1)
    return _put_away(book, inventory, OUTPUT)


def _put_away(book: RecipeBook, inventory: Inventory, source: int) -> Transfer:
    """A move of 1 takes the whole output."""
    item, quantity = inventory[source]
    room = _room(book, inventory, item, quantity)
    return Transfer("move", source, room, 1 if source == OUTPUT else quantity)


def _room(book: RecipeBook, inventory: Inventory, item: str, quantity: int) -> int:
    """Returns a stack that the items can join, or else the first empty slot, or else the last."""
    for slot, (held, count) in inventory.items():
        if slot in STORAGE and held == item and count + quantity <= book.stack_sizes[item]:
            return slot
    return next((slot for slot in STORAGE if slot not in inventory), STORAGE[-1])
