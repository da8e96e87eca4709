"""Ways to divide the goals. Each returns the positions in every split."""

import collections
import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from comap_jax.envs.webshop import files
from comap_jax.errors import UserError

Splits = dict[str, Sequence[int]]

SCHEMES = "disjoint", "products", "upstream", "eto"
_TEST_END, _DEV_END, _TUNING_END = 500, 1500, 2000
_MOST_GOALS = {"test": 500, "dev": 1000, "tuning": 500}  # As many as `upstream` holds out.
HELD_OUT_GOALS = 8
_ETO_GOALS, _ETO_TUNING_ONE_IN = 12_087, 10


def upstream(goals: int) -> Splits:
    """WebShop's own ranges. `tuning` is the start of its training range."""
    if goals <= _TUNING_END:
        raise UserError(
            f"WebShop's own splits need more than {_TUNING_END:,} goals, but this catalogue gives "
            f"{goals:,}. Use the full catalogue, synthetic goals, or env.scheme=disjoint."
        )
    return {
        "train": range(_TUNING_END, goals),
        "tuning": range(_DEV_END, _TUNING_END),
        "dev": range(_TEST_END, _DEV_END),
        "test": range(_TEST_END),
    }


def by_product(asins: Sequence[str]) -> Splits:
    """Gives a tenth of the products to each held-out split. `asins` has the one of each goal.

    A product can have hundreds of goals, so only its first few are held out. The rest go unused.
    """
    products = sorted(set(asins), key=lambda asin: (zlib.crc32(asin.encode()), asin))
    if not (tenth := len(products) // 10):
        raise UserError(f"Splits by product need 10 products with goals, not {len(products)}.")
    names = "test", "dev", "tuning"
    held_out = {asin: names[i // tenth] for i, asin in enumerate(products[: 3 * tenth])}
    parts: dict[str, list[int]] = {name: [] for name in ("train", *names)}
    for position, asin in enumerate(asins):
        parts[held_out.get(asin, "train")].append(position)
    return {**parts, **{name: thinned(parts[name], asins, HELD_OUT_GOALS) for name in names}}


def disjoint(asins: Sequence[str], requests: Sequence[str]) -> Splits:
    """Splits by product, less the held-out goals whose request an earlier split makes too.

    Products of one kind can have the same request, which either of them then satisfies.
    """
    parts = by_product(asins)
    taken = {requests[position] for position in parts["train"]}
    for name, most in _MOST_GOALS.items():
        new = (position for position in parts[name] if requests[position] not in taken)
        parts[name] = list(itertools.islice(new, most))
        taken.update(requests[position] for position in parts[name])
    return parts


def thinned(positions: Sequence[int], asins: Sequence[str], most: int) -> list[int]:
    """Keeps the first `most` goals of each product."""
    counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    return [position for position in positions if next(counters[asins[position]]) < most]


def eto(folder: Path, goals: int) -> Splits:
    """ETO's lists. A goal that is in both is only tested on.

    ETO has no `dev`: that is the rest of WebShop's own.
    """
    train, test = _eto_lists(folder)
    if goals != _ETO_GOALS:
        raise UserError(
            f"ETO's lists are positions among the full catalogue's {_ETO_GOALS:,} human goals, "
            f"but there are {goals:,} goals here."
        )
    if not (train and test) or not all(0 <= position < goals for position in train | test):
        raise UserError(f"ETO's lists in {folder} must hold positions from 0 to {goals - 1}.")
    own = sorted(train - test)
    return {
        "train": [position for i, position in enumerate(own) if i % _ETO_TUNING_ONE_IN],
        "tuning": own[::_ETO_TUNING_ONE_IN],
        "dev": sorted(set(range(_TEST_END, _DEV_END)) - train - test),
        "test": sorted(test),
    }


def eto_overlap(folder: Path) -> set[int]:
    """Returns the test goals that ETO also trains on."""
    return set.intersection(*_eto_lists(folder))


def _eto_lists(folder: Path) -> list[set[int]]:
    """Reads ETO's two files, or one that holds both lists under their names."""
    names = "train_indices", "test_indices"
    if merged := files.find(folder, "eto_split_indices"):
        lists = files.read(merged, dict[str, set[int]])
        return [lists.get(name, set()) for name in names]
    return [files.read(files.require(folder, name), set[int]) for name in names]
