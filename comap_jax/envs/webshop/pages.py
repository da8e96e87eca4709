"""The text of WebShop's pages, and their short forms for prompts."""

import json
import re
from collections.abc import Iterable, Mapping

from jinja2.utils import htmlsafe_json_dumps

from comap_jax.envs.webshop.products import Product

SEPARATOR = " [SEP] "
SEARCH, BACK, PREVIOUS, NEXT, BUY = "Search", "Back to Search", "< Prev", "Next >", "Buy Now"
DETAILS = DESCRIPTION, FEATURES, REVIEWS = "Description", "Features", "Reviews"
PRICE = r"\$[\d.]+(?: to \$[\d.]+)?"
ITEM_BUTTONS = frozenset(name.lower() for name in (BACK, PREVIOUS, *DETAILS, BUY))
"""An option with one of these names acts as that button."""

_INSTRUCTION, _THANKS = "Instruction:", "Thank you for shopping with us!"
_ITEM_END = ["Rating: N.A.", *DETAILS, BUY]
_RECEIPT = (
    f"{_THANKS}|Your code:|None|(Paste it in your MTurk interface.)|Purchased|asin|{{asin}}|options"
    "|{options}|attrs|None|category|None|query|None|product category|None|Target|asin|options"
    "|attrs|price upper|instuction text|category|product category|query|Goal|None|Reward"
    "|Your score (min 0.0, max 1.0)|{reward}|Reward Details|None"
).replace("|", SEPARATOR)
_JSON_VALUE = re.compile(r'": ("(?:[ !#-\[\]-~]|\\["\\bfnrt]|\\u[0-9a-f]{4})*")')
_PAGE_NUMBER = re.compile(r"Page \d+ \(Total results: \d+\)")


def search(instruction: str) -> str:
    return _page(["WebShop", _INSTRUCTION, instruction, SEARCH])


def results(instruction: str, number: int, total: int, products: Iterable[Product]) -> str:
    heading = f"Page {number} (Total results: {total})"
    listed = (field for p in products for field in (p.asin, p.title, _price(p)))
    return _page([_INSTRUCTION, instruction, BACK, heading, *turns(number), *listed])


def turns(number: int) -> list[str]:
    """The buttons that turn a page of results. There is always a next one."""
    return [PREVIOUS, NEXT] if number > 1 else [NEXT]


def item(instruction: str, product: Product) -> str:
    options = (field for group, values in product.options.items() for field in (group, *values))
    offer = *options, product.title, f"Price: {_price(product)}"
    return _page([_INSTRUCTION, instruction, BACK, PREVIOUS, *offer, *_ITEM_END])


def details(instruction: str, product: Product, name: str) -> str:
    # A space precedes each bullet in WebShop's HTML, so an empty one is still a field.
    texts = {DESCRIPTION: [product.description], FEATURES: [f" {b}" for b in product.bullets]}
    return _page([_INSTRUCTION, instruction, BACK, PREVIOUS, *texts.get(name, [])])


def receipt(product: Product, options: Mapping[str, str], reward: float) -> str:
    chosen = htmlsafe_json_dumps(options, sort_keys=True)
    return _RECEIPT.format(asin=product.asin, options=chosen, reward=reward)


def is_receipt(page: str) -> bool:
    return page.startswith(_THANKS)


def read_item(page: str) -> tuple[str, str] | None:
    """Returns the instruction and the title on an item page, and None for any other."""
    fields = page.split(SEPARATOR)
    return (fields[1], fields[-7]) if len(fields) > 10 and fields[-5:] == _ITEM_END else None


def condense(page: str, brief: bool = False) -> str:
    """Drops the repeated instruction, the fixed buttons and the reward. What matters is first.

    `brief` also drops titles and prices, which a tiny model cannot use.
    """
    match page.split(SEPARATOR):
        case ["WebShop", _, instruction, _]:
            return instruction
        case [_, _, _, _, _, _, asin, _, chosen, *_] if is_receipt(page):
            values = map(json.loads, _JSON_VALUE.findall(chosen))
            return f"Bought {asin.lower()} {'; '.join(values)}".strip()
        case [_, _, _, _, *options, title, price, _, _, _, _, _] if read_item(page):
            choices = f"Options: {'; '.join(options) or 'none'}"
            return choices if brief else f"{title}\n{price}\n{choices}"
        case [_, _, _, heading, *rest] if _PAGE_NUMBER.fullmatch(heading) and NEXT in rest:
            rest = _with_titles(rest[rest.index(NEXT) + 1 :])
            asins = map(str.lower, rest[::3])
            if brief:
                return " ".join([heading, *asins])
            hits = zip(asins, rest[2::3], rest[1::3], strict=False)
            return "\n".join([heading, *(" ".join(hit).rstrip() for hit in hits)])
        case [first, _, _, *rest] if first == _INSTRUCTION:
            return "\n".join(rest)
    return page


def _with_titles(listed: Iterable[str]) -> list[str]:
    """Gives each result three fields. The page leaves an empty title out."""
    fields: list[str] = []
    for field in listed:
        fields += ["", field] if len(fields) % 3 == 1 and re.fullmatch(PRICE, field) else [field]
    return fields


def _page(fields: Iterable[str]) -> str:
    return SEPARATOR.join(field.strip() for field in fields if field)


def _price(product: Product) -> str:
    return " to ".join(f"${price}" for price in product.prices)
