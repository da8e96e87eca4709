"""WebShop's shuffled list of goals. Each is put together when asked for: there can be millions."""

import bisect
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from jaxtyping import Int

from comap_jax.envs.webshop import files
from comap_jax.envs.webshop.catalogue import Catalogue
from comap_jax.errors import UserError

MAX_GOALS = 30_000_000
_SHUFFLE_SEED = 233
_CAPS = [10.0 * i for i in range(1, 100)]
_NO_CAP = 1_000_000.0


class Goal(NamedTuple):
    """A shopping instruction, with the attributes, options and price that a purchase must meet."""

    row: int
    """Of the product that it was written for."""
    instruction: str
    attributes: list[str]
    options: dict[str, str] | list[str]
    """Synthetic goals name the group of each value, and human ones do not."""
    price_cap: float


class _Request(msgspec.Struct):
    """What a person asked for."""

    instruction: str
    instruction_attributes: list[str]
    instruction_options: list[str]


class _Source(NamedTuple):
    """Goals that differ only in their options."""

    row: int
    goals: int
    price_cap: float
    request: _Request | None = None


class Goals:
    """The goals in the file `human`, or else the synthetic ones. `seed` decides the prices."""

    def __init__(self, catalogue: Catalogue, human: Path | None, seed: int) -> None:
        self._catalogue = catalogue
        rng = random.Random(seed)
        self.prices = catalogue.draw_prices(rng)
        self._sources = list(self._human(human, rng) if human else self._synthetic(rng))
        counts = [source.goals for source in self._sources]
        if (total := sum(counts)) > MAX_GOALS:
            raise UserError(f"The catalogue gives {total:,} goals. The limit is {MAX_GOALS:,}.")
        self._starts = np.cumsum([0, *counts])
        self._order = shuffled(total)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: int) -> Goal:
        number = self._order[position]
        index = np.searchsorted(self._starts, number, side="right") - 1
        row, _, cap, request = self._sources[index]
        limit = "" if cap == _NO_CAP else f", and price lower than {cap:.2f} dollars"
        if request:
            text = request.instruction.strip(".") + limit
            return Goal(row, text, request.instruction_attributes, request.instruction_options, cap)
        product = self._catalogue.product(row)
        groups = sorted(product.options.items())
        choices = np.unravel_index(number - self._starts[index], [len(v) for _, v in groups])
        options = {group: values[i] for (group, values), i in zip(groups, choices, strict=True)}
        wanted = ", and ".join(f"{group}: {value}" for group, value in options.items())
        text = f"{product.instruction}{wanted and ' with '}{wanted}{limit}"
        return Goal(row, text, product.instruction_attributes, options, cap)

    def rows(self) -> Int[np.ndarray, " goals"]:
        """Returns the product of every goal."""
        rows = np.array([source.row for source in self._sources], int)
        return np.repeat(rows, np.diff(self._starts))[self._order]

    def requests(self) -> list[str]:
        """Returns the words of every goal, without its options and its price."""
        words = [
            (request or self._catalogue.product(row)).instruction or ""
            for row, _, _, request in self._sources
        ]
        plain = np.array([text.strip(". ").lower() for text in words], object)
        return np.repeat(plain, np.diff(self._starts))[self._order].tolist()

    def _synthetic(self, rng: random.Random) -> Iterator[_Source]:
        for row, count in self._catalogue.synthetic_goals():
            yield _Source(row, count, _price_cap(self.prices[row], rng))

    def _human(self, path: Path, rng: random.Random) -> Iterator[_Source]:
        requests = files.read(path, dict[str, list[_Request]])
        for row, asin in enumerate(self._catalogue.asins):
            for request in requests.get(asin, ()):
                if request.instruction_attributes:
                    yield _Source(row, 1, _price_cap(self.prices[row], rng), request)


def shuffled(goals: int) -> Int[np.ndarray, " goals"]:
    """Returns which goal, counted in the catalogue's order, is at each position of the list."""
    order = np.arange(goals)
    random.Random(_SHUFFLE_SEED).shuffle(order.data)  # type: ignore[arg-type]
    return order


def _price_cap(price: float, rng: random.Random) -> float:
    first = bisect.bisect_right(_CAPS, price)
    above = _CAPS[first : first + 4]
    return max(rng.sample(above, 2)) if len(above) > 1 else _NO_CAP
