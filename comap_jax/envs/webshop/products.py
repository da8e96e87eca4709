"""Products, as WebShop makes them from its scraped records and its file of attributes."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from comap_jax.envs.webshop import files
from comap_jax.envs.webshop.files import whole
from comap_jax.errors import UserError

_PRICE_IF_NONE = 100.0
_ASIN_LENGTH = 10


class Product(msgspec.Struct, frozen=True, array_like=True):
    """One item of the catalogue: what its pages show, and what goals and rewards are based on."""

    asin: str
    title: str
    description: str
    bullets: list[str]
    prices: list[float]
    """One price, or the ends of a range."""
    options: dict[str, list[str]]
    """The values of each group, such as `color`."""
    category: str
    query: str
    """The search by which it was scraped."""
    path: list[str]
    """Its departments, from the widest."""
    attributes: list[str]
    instruction: str | None
    """The start of its synthetic goals, if it has any."""
    instruction_attributes: list[str]

    @property
    def synthetic_goals(self) -> int | None:
        """There is one for each combination of options. None without an instruction."""
        return None if self.instruction is None else math.prod(map(len, self.options.values()))

    @property
    def groups(self) -> dict[str, str]:
        """The group that a click on each value sets: the last one that lists it."""
        return {value: group for group, values in self.options.items() for value in values}

    @property
    def indexed_text(self) -> str:
        options = (f"{group}: {', '.join(values)}" for group, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], ", and ".join(options)])


class _Option(msgspec.Struct):
    value: str


class _Named(msgspec.Struct):
    asin: str


class _Record(_Named):
    name: str
    full_description: str
    small_description: list[str] | str
    customization_options: dict[str, list[_Option] | None] | str | None
    category: str
    query: str
    product_category: str
    pricing: str | None = None


class _Annotation(msgspec.Struct, gc=False):
    attributes: tuple[str, ...] = ("DUMMY_ATTR",)
    instruction: str | None = None
    instruction_attributes: tuple[str, ...] | None = None


def read_products(items: Path, attributes: Path) -> Iterator[Product]:
    """Yields the products in file order, without the records that WebShop skips."""
    annotations = files.read(attributes, dict[str, _Annotation])
    seen: set[str] = set()
    for number, entry in enumerate(files.stream(items), start=1):
        try:
            asin = msgspec.convert(entry, _Named).asin
            if asin == "nan" or len(asin) > _ASIN_LENGTH or asin in seen:
                continue
            seen.add(asin)
            yield _product(msgspec.convert(entry, _Record), annotations.get(asin, _Annotation()))
        except ValueError as error:
            raise UserError(f"Cannot read product {number} of {items}: {error}") from error
    if not seen:
        raise UserError(f"{items} holds no products: expected a JSON list of them.")
    if seen.isdisjoint(annotations):
        raise UserError(f"{attributes} describes none of the products in {items}.")


def _product(record: _Record, annotation: _Annotation) -> Product:
    bullets, groups = record.small_description, record.customization_options
    return Product(
        asin=record.asin,
        title=whole(record.name),
        description=whole(record.full_description),
        bullets=list(map(whole, [bullets] if isinstance(bullets, str) else bullets)),
        prices=_prices(record.pricing),
        options={
            group.lower(): [whole(o.value).strip().replace("/", " | ").lower() for o in options]
            for group, options in (groups.items() if isinstance(groups, dict) else ())
            if options is not None
        },
        category=record.category,
        query=record.query.lower().strip(),
        path=[name.strip() for name in record.product_category.split("\u203a")],
        attributes=list(annotation.attributes),
        instruction=annotation.instruction,
        instruction_attributes=list(annotation.instruction_attributes or ()),
    )


def _prices(pricing: str | None) -> list[float]:
    if not pricing:
        return [_PRICE_IF_NONE]
    if "$" not in pricing:
        raise ValueError(f"its price {pricing!r} is not in dollars")
    return [float(re.sub(r"[^\d.]", "", part)) for part in pricing.split("$")[1:3]]
