"""The package's items and recipes, indexed for the grid, the furnace and the planner."""

import collections
import functools
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

Choices = tuple[str, ...]
"""The items that can serve as one ingredient."""

_SIDE = 3


class Recipe(NamedTuple):
    """`cells` says where on the grid each of the `ingredients` goes, from the top left."""

    result: str
    quantity: int
    kind: Literal["shaped", "shapeless", "smelting"]
    ingredients: tuple[Choices, ...]
    cells: tuple[int, ...] = ()

    @property
    def steps(self) -> int:
        """One action places each ingredient, and one more takes the result."""
        return len(self.cells) + 1


class RecipeBook:
    """Reads the folder `environment` of the package. Files are taken in the order of names."""

    def __init__(self, folder: Path) -> None:
        items = json.loads((folder / "assets/constants.json").read_bytes())["items"]
        self.stack_sizes = {i["type"]: i["stackSize"] if i["stackable"] else 1 for i in items}
        self._tags = {path.stem: tag["values"] for path, tag in _read_all(folder / "tags")}
        self.making: dict[str, list[Recipe]] = {}
        self.smelted: dict[str, str] = {}
        self._shapeless: dict[Choices, Recipe] = {}
        self._shaped: dict[tuple[int, ...], list[Recipe]] = collections.defaultdict(list)
        for _, entry in _read_all(folder / "recipes"):
            self._add(entry)
        self.leading_to = functools.cache(self._leading_to)

    def match(self, grid: Mapping[int, str]) -> Recipe | None:
        """Returns the recipe that the items on the grid, by ascending slot, complete."""
        for recipe in self._shaped.get(tuple(grid), ()):
            if all(map(tuple.__contains__, recipe.ingredients, grid.values())):
                return recipe
        return self._shapeless.get(tuple(sorted(grid.values())))

    def _leading_to(self, target: str) -> frozenset[str]:
        """Returns the target and all that can go into it, at any depth."""
        found, unvisited = {target}, [target]
        while unvisited:
            for recipe in self.making.get(unvisited.pop(), ()):
                unvisited += (new := set().union(*recipe.ingredients) - found)
                found |= new
        return frozenset(found)

    def _add(self, entry: Mapping[str, Any]) -> None:
        match _bare(entry["type"]):
            case "smelting":
                choices = self._choices(entry["ingredient"])
                recipe = Recipe(_bare(entry["result"]), 1, "smelting", (choices,))
                self.smelted |= dict.fromkeys(choices, recipe.result)
            case "crafting_shapeless":
                needs = tuple(map(self._choices, entry["ingredients"]))
                recipe = Recipe(*_result(entry), "shapeless", needs, (*range(1, len(needs) + 1),))
                for items in itertools.product(*needs):
                    self._shapeless[tuple(sorted(items))] = recipe
            case "crafting_shaped":
                rows = entry["pattern"]
                placed = {
                    1 + _SIDE * y + x: self._choices(entry["key"][symbol])
                    for y, row in enumerate(rows)
                    for x, symbol in enumerate(row)
                    if symbol != " "
                }
                recipe = Recipe(*_result(entry), "shaped", (*placed.values(),), (*placed,))
                for y, x in itertools.product(
                    *(range(_SIDE + 1 - len(n)) for n in (rows, rows[0]))
                ):
                    self._shaped[tuple(cell + _SIDE * y + x for cell in placed)].append(recipe)
            case _:  # Stonecutters and the like are not part of the game.
                return
        self.making.setdefault(recipe.result, []).append(recipe)

    def _choices(self, ingredient: str | list[Any] | Mapping[str, str]) -> Choices:
        match ingredient:
            case list():
                return tuple(sorted({item for each in ingredient for item in self._choices(each)}))
            case str() if not ingredient.startswith("#"):
                return (_bare(ingredient),)
            case str():
                return self._choices(self._tags[_bare(ingredient[1:])])
        return self._choices(ingredient.get("item") or f"#{ingredient['tag']}")


def _read_all(folder: Path) -> Iterator[tuple[Path, Any]]:
    return ((path, json.loads(path.read_bytes())) for path in sorted(folder.glob("*.json")))


def _result(entry: Mapping[str, Any]) -> tuple[str, int]:
    return _bare(entry["result"]["item"]), entry["result"].get("count", 1)


def _bare(name: str) -> str:
    return name.removeprefix("minecraft:")
