"""What all games share, and what a purchase is worth."""

import dataclasses
from collections.abc import Iterable, Sequence

from comap_jax.envs.webshop.catalogue import Catalogue
from comap_jax.envs.webshop.goals import Goal
from comap_jax.envs.webshop.matching import reduced, similar
from comap_jax.envs.webshop.nouns import Nouns
from comap_jax.envs.webshop.products import Product


@dataclasses.dataclass(frozen=True)
class Shop:
    """The catalogue and prices that all games share, with the reward for a purchase."""

    catalogue: Catalogue
    prices: Sequence[float]
    nouns: Nouns

    def reward(self, goal: Goal, row: int, options: Iterable[str]) -> float:
        """The share of the goal's attributes, options and price that is met, times type match."""
        product, chosen = self.catalogue.product(row), list(map(reduced, options))
        wanted = goal.options.items() if isinstance(goal.options, dict) else goal.options
        met = [
            *(_has(product, attribute) for attribute in goal.attributes),
            *(any(similar(c, reduced(option)) for c in chosen) for option in wanted),
            self.prices[row] <= goal.price_cap,
        ]
        return sum(met) / len(met) * self._type_match(product, self.catalogue.product(goal.row))

    def _type_match(self, product: Product, target: Product) -> float:
        nouns = self.nouns(target)
        shared = len(set(nouns) & set(self.nouns(product))) / len(nouns) if nouns else 0.2
        if shared < 0.1:
            return 0.1 if shared else 0.0
        related = product.query == target.query or len(set(product.path) & set(target.path)) >= 2
        return 1.0 if related or shared > 0.2 else 0.5


def _has(product: Product, attribute: str) -> bool:
    texts = product.title, " ".join(product.bullets), product.description
    listed = any(similar(other, attribute) for other in product.attributes)
    return listed or any(attribute in text.lower() for text in texts)
