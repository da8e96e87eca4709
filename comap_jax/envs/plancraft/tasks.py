"""The package's tasks, and more that are generated from its recipes."""

import collections
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from comap_jax.envs.plancraft.recipes import RecipeBook
from comap_jax.envs.plancraft.table import STORAGE, Inventory, Stack

_DISTRACTORS = 1, 2, 4, 8, 16
_MAX_STEPS = 30


class Task(NamedTuple):
    """`kind` is `easy`, `medium`, `hard`, `impossible` or `generated`."""

    target: str
    inventory: Inventory
    kind: str


class _Slot(msgspec.Struct):
    type: str
    quantity: int


class _Example(msgspec.Struct):
    id: str
    target: str
    slotted_inventory: dict[int, _Slot]
    complexity_split: str


def read_split(path: Path) -> dict[str, Task]:
    return {
        each.id: Task(
            each.target,
            {n: Stack(x.type, x.quantity) for n, x in sorted(each.slotted_inventory.items())},
            each.complexity_split,
        )
        for each in msgspec.json.decode(_without_nan(path), type=list[_Example])
    }


def generate(book: RecipeBook, rng: random.Random) -> Task:
    """Draws a target, just enough to craft it within the step limit, and some unrelated items."""
    target, steps = rng.choice([*book.making]), _MAX_STEPS + 1
    while steps > _MAX_STEPS:
        needed = collections.Counter[str]()
        steps = sum(_unfold(book, rng, (target,), 1, needed))
    stacks = [
        Stack(item, min(count - start, book.stack_sizes[item]))
        for item, count in needed.items()
        for start in range(0, count, book.stack_sizes[item])
    ]
    for item in rng.sample([*book.stack_sizes], rng.choice(_DISTRACTORS)):
        if item not in needed and item != target:
            stacks.append(Stack(item, rng.randint(1, book.stack_sizes[item])))
    slots = rng.sample(STORAGE, len(stacks))
    return Task(target, dict(sorted(zip(slots, stacks, strict=True))), "generated")


def _unfold(
    book: RecipeBook,
    rng: random.Random,
    chain: tuple[str, ...],
    quantity: int,
    needed: collections.Counter[str],
) -> Iterator[int]:
    """Adds to `needed` what makes the chain's last item, and yields the steps of each recipe."""
    recipe = rng.choice(book.making[chain[-1]])
    times = -(-quantity // recipe.quantity)
    yield times * recipe.steps
    for item, count in collections.Counter(map(rng.choice, recipe.ingredients)).items():
        inputs = {i for way in book.making.get(item, ()) for each in way.ingredients for i in each}
        if inputs and inputs.isdisjoint(chain) and rng.random() < 0.5:
            yield from _unfold(book, rng, (*chain, item), times * count, needed)
        else:
            needed[item] += times * count


def _without_nan(path: Path) -> bytes:
    """The files have `NaN`, which is not JSON, in fields that are not read."""
    return path.read_bytes().replace(b"NaN", b"null")
