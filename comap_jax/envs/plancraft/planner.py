"""Finds the crafts that turn a stock of items into a target in the fewest steps."""

import functools
import heapq
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from comap_jax.envs.plancraft.recipes import Recipe, RecipeBook
from comap_jax.envs.starting import Defect

_MAX_STATES = 100_000

_Stock = tuple[tuple[str, int], ...]


class Craft(NamedTuple):
    """A recipe, and the items that have been set aside for it."""

    recipe: Recipe
    items: tuple[str, ...] = ()


Plan = tuple[Craft, ...]


def plan(book: RecipeBook, target: str, stock: Mapping[str, int]) -> Plan | None:
    """Returns the crafts in order, or None if there is no way. A search that gives up raises."""
    useful = book.leading_to(target)
    return _search(book, target, tuple(sorted(x for x in stock.items() if x[0] in useful)))


@functools.lru_cache(maxsize=4096)
def _search(book: RecipeBook, target: str, start: _Stock) -> Plan | None:
    """Dijkstra's search, backwards: each craft in `waiting` needs the result of the next one."""
    usable, order = _usable(book, target, start), itertools.count(0, -1)
    frontier: list[tuple[int, int, _Stock, Plan, Plan]] = [
        (recipe.steps, next(order), start, (Craft(recipe),), ())
        for recipe in usable.get(target, ())
    ]
    heapq.heapify(frontier)
    seen: set[tuple[_Stock, Plan]] = set()
    while frontier:
        cost, _, stock, waiting, done = heapq.heappop(frontier)
        if (stock, waiting) in seen:
            continue
        seen.add((stock, waiting))
        if len(seen) > _MAX_STATES:
            raise Defect(f"The expert's search for {target} passed {_MAX_STATES:,} states.")
        recipe, items = craft = waiting[-1]
        if len(items) < len(recipe.ingredients):
            for steps, left, then in _supplies(usable, stock, waiting):
                heapq.heappush(frontier, (cost + steps, next(order), left, then, done))
        elif len(waiting) > 1:
            stock = _added(stock, recipe.result, recipe.quantity)
            heapq.heappush(frontier, (cost, next(order), stock, waiting[:-1], (*done, craft)))
        else:
            return (*done, craft)
    return None


def _supplies(
    usable: Mapping[str, list[Recipe]], stock: _Stock, waiting: Plan
) -> Iterator[tuple[int, _Stock, Plan]]:
    """Yields each way to the next ingredient: its steps, the stock and the crafts then waiting."""
    (recipe, items), held = waiting[-1], dict(stock)
    for item in recipe.ingredients[len(items)]:
        if item in held:
            served = Craft(recipe, tuple(sorted((*items, item))))
            yield 0, _added(stock, item, -1), (*waiting[:-1], served)
        elif item in usable and all(item != craft.recipe.result for craft in waiting):
            yield from ((way.steps, stock, (*waiting, Craft(way))) for way in usable[item])


def _usable(book: RecipeBook, target: str, stock: _Stock) -> dict[str, list[Recipe]]:
    """Returns the recipes, by result, that could be used if no item ever ran out."""
    reached, usable = set(dict(stock)), dict[str, list[Recipe]]()
    ways = {item: book.making[item] for item in book.leading_to(target) & book.making.keys()}
    while True:
        for item, recipes in ways.items():
            if found := [r for r in recipes if not any(map(reached.isdisjoint, r.ingredients))]:
                usable[item] = found
        if usable.keys() <= reached:
            return usable
        reached |= usable.keys()


def _added(stock: _Stock, item: str, quantity: int) -> _Stock:
    counts = dict(stock)
    counts[item] = counts.get(item, 0) + quantity
    return tuple(sorted(entry for entry in counts.items() if entry[1]))
