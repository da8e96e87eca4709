"""The `webshop` environment: opens a data folder, and starts its goals."""

import functools
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from comap_jax.envs.base import Environment, Played
from comap_jax.envs.webshop import actions, facts, files, pages, splits
from comap_jax.envs.webshop.catalogue import Catalogue
from comap_jax.envs.webshop.game import ShopGame
from comap_jax.envs.webshop.goals import Goals
from comap_jax.envs.webshop.nouns import Nouns
from comap_jax.envs.webshop.shop import Shop
from comap_jax.envs.webshop.splits import Splits
from comap_jax.errors import UserError, unknown

_GOALS = "synthetic", "human"
_SUFFIXES = {"full": "", "small": "_1000"}
_FINGERPRINTED_GOALS = 2000  # WebShop's own held-out ones.


class WebShop(Environment):
    """A task id is a goal's position in WebShop's shuffled list, such as `"0"`."""

    name = "webshop"
    splits = ("train", "tuning", "dev", "test")
    max_steps = 15
    success_means = "the purchase had a reward of 1"
    instruction = (
        "You are in an online shop, to buy the one product that best fits a request. The commands:"
        "\nsearch[words] lists ten products on each page."
        "\nclick[id] opens a listed product, and click[next >] lists more."
        "\nclick[value] chooses an option of the open product, such as a colour or a size. The page"
        " does not show your choice, but it counts."
        "\nclick[description] and click[features] tell more about the open product."
        "\nclick[< prev] goes back one page, and click[back to search] starts again."
        "\nclick[buy now] buys the open product and ends the task, so choose its options first."
        "\nA command that is not possible leaves the page as it is."
    )
    pieces = (
        r"Find me|, and price lower than [\d.]+ dollars|Page \d+ \(Total results: \d+\)|Options:"
        r"|(?:search|click)\[| (?:buy now|back to search|< prev|next >)\]| ?\w+| ?[^\w\s]"
    )

    def __init__(
        self,
        data_dir: str | Path | None = None,
        goals: str = "synthetic",
        seed: int = 0,
        scheme: str = "disjoint",
        catalogue: str | None = None,
        tagger: str = "en_core_web_sm",
        brief: bool = False,
        goals_per_product: int | None = None,
    ) -> None:
        """`catalogue` is `full` or `small`; else the larger that the folder holds.

        `tagger` names a spaCy model. `brief` makes `condense` drop titles and prices.
        `goals_per_product` thins `train` out.
        """
        if goals not in _GOALS:
            raise unknown("kind of WebShop goals", goals, _GOALS)
        if scheme not in splits.SCHEMES:
            raise unknown("WebShop scheme", scheme, splits.SCHEMES)
        if catalogue not in (None, *_SUFFIXES):
            raise unknown("WebShop catalogue", catalogue, _SUFFIXES)
        if not isinstance(tagger, str):
            raise UserError(f"WebShop's tagger must be the name of a spaCy model, not {tagger!r}.")
        if type(brief) is not bool:
            raise UserError(f"WebShop's brief must be true or false, not {brief!r}.")
        if (most := goals_per_product) is not None and (type(most) is not int or most < 1):
            raise UserError(f"goals_per_product must be a whole number, 1 or more, not {most!r}.")
        self._folder = folder = _data_folder(data_dir)
        self._scheme, self._brief, self._goals_per_product = scheme, brief, most
        human = files.require(folder, "items_human_ins") if goals == "human" else None
        self.catalogue = Catalogue(*_catalogue_files(folder, catalogue))
        nouns = Nouns(folder, self.catalogue.asins, tagger)
        self.goals = Goals(self.catalogue, human, seed)
        self.shop = Shop(self.catalogue, self.goals.prices, nouns)
        # Games of one task share their expert, so that it plans once.
        self._new_game = functools.lru_cache(2**12)(lambda i: ShopGame(self.shop, self.goals[i]))

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(map(str, self._splits[split]))

    def start(self, task: str) -> ShopGame:
        if not re.fullmatch(r"0|[1-9][0-9]{0,9}", str(task)) or int(task) >= len(self.goals):
            raise UserError(
                f"Unknown WebShop task {task!r}: this catalogue gives {len(self.goals):,} goals, "
                "and a task id is a position among them, from 0."
            )
        return self._new_game(int(task)).fork()

    def is_rejection(self, observation: str) -> bool:
        """Never: WebShop answers an invalid action with the same page."""
        return False

    def rejects(self, before: str, action: str, after: str) -> bool:
        verb, argument = actions.parse(action)
        if before != after or verb == "search":
            return False
        if verb != "click" or argument == "search" or not (item := pages.read_item(before)):
            return True
        # The page alone does not tell the name of a group from one of its values.
        instruction, title = item
        return not any(
            argument in product.groups and pages.item(instruction, product) == before
            for product in self.catalogue.titled(title)
        )

    def command(self, action: str) -> str:
        return actions.command(action)

    def condense(self, observation: str) -> str:
        return pages.condense(observation, self._brief)

    def facts(self, observation: str) -> frozenset[str]:
        return facts.facts(observation, self._brief)

    def echo(self, observation: str, action: str) -> str:
        return facts.echo(observation, action)

    def fingerprint(self) -> str:
        """A task id is only a position, which another catalogue fills with another goal."""
        goals = [self.goals[i] for i in range(min(len(self.goals), _FINGERPRINTED_GOALS))]
        contents = json.dumps([self.catalogue.digest(), len(self.goals), goals])
        return hashlib.sha256(contents.encode()).hexdigest()[:16]

    def figures(self, episodes: Sequence[Played], folder: Path) -> dict[str, Any]:
        """WebShop's score, and how far the episodes' goals overlap with those for training."""
        rows, positions = self.goals.rows(), [int(episode.task_id) for episode in episodes]
        bought = [any(pages.is_receipt(s.observation) for s in e.steps[-1:]) for e in episodes]
        figures = {
            "score": 100 * float(np.mean([episode.reward for episode in episodes])),
            "purchase_rate": float(np.mean(bought)),
            "trained_product_rate": float(
                np.isin(rows[positions], rows[self._splits["train"]]).mean()
            ),
        }
        if self._scheme == "eto":
            figures["eto_overlap"] = len(splits.eto_overlap(self._folder) & set(positions))
        return figures

    @functools.cached_property
    def _splits(self) -> Splits:
        asins = [self.catalogue.asins[row] for row in self.goals.rows()]
        if self._scheme == "disjoint":
            parts = splits.disjoint(asins, self.goals.requests())
        elif self._scheme == "products":
            parts = splits.by_product(asins)
        elif self._scheme == "eto":
            parts = splits.eto(self._folder, len(asins))
        else:
            parts = splits.upstream(len(asins))
        if self._goals_per_product:
            parts["train"] = splits.thinned(parts["train"], asins, self._goals_per_product)
        return parts


def _data_folder(data_dir: str | Path | None) -> Path:
    if not data_dir:
        raise UserError("WebShop needs env.data_dir: the folder that holds items_shuffle*.json.")
    folder = Path(data_dir).expanduser().absolute()
    if not folder.is_dir():
        raise UserError(f"The WebShop data folder {folder} does not exist.")
    return folder


def _catalogue_files(folder: Path, size: str | None) -> list[Path]:
    size = size or ("full" if files.find(folder, "items_shuffle") else "small")
    return [files.require(folder, s + _SUFFIXES[size]) for s in ("items_shuffle", "items_ins_v2")]
