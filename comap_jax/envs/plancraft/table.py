"""The crafting table's rules. An inventory is never changed in place, so a fork can share it."""

from collections.abc import Mapping
from typing import NamedTuple

from comap_jax.envs.plancraft.recipes import RecipeBook

OUTPUT, GRID, STORAGE = 0, range(1, 10), range(10, 46)


class Stack(NamedTuple):
    """What one slot holds."""

    item: str
    quantity: int


Inventory = Mapping[int, Stack]
"""The slots that are not empty, in ascending order."""


class Transfer(NamedTuple):
    """An action whose verb is `move` or `smelt`."""

    verb: str
    source: int
    destination: int
    quantity: int


def on_grid(inventory: Inventory) -> dict[int, str]:
    return {slot: stack.item for slot, stack in inventory.items() if slot in GRID}


def apply(book: RecipeBook, inventory: Inventory, transfer: Transfer) -> Inventory:
    """Returns the inventory after an action, or the very same one if that cannot be done."""
    verb, source, destination, quantity = transfer
    held, there = inventory.get(source), inventory.get(destination)
    if not held or held.quantity < quantity or (verb, source) == ("smelt", OUTPUT):
        return inventory
    item = held.item if verb == "move" else book.smelted.get(held.item)
    quantity = held.quantity if source == OUTPUT else quantity
    total = quantity + (there.quantity if there else 0)
    if not item or (there and (there.item != item or total > book.stack_sizes[item])):
        return inventory

    slots = {**inventory, destination: Stack(item, total)}
    used = dict.fromkeys(on_grid(inventory), 1) if source == OUTPUT else {source: quantity}
    for slot, count in used.items():
        slots[slot] = Stack(slots[slot].item, slots[slot].quantity - count)
    slots = {slot: stack for slot, stack in sorted(slots.items()) if slot and stack.quantity}
    recipe = book.match(on_grid(slots))
    return {OUTPUT: Stack(recipe.result, recipe.quantity), **slots} if recipe else slots
