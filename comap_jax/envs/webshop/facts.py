"""The facts on WebShop's pages. They are read from the short form, so both forms give the same."""

import re
from collections.abc import Iterator

from comap_jax.envs.facts import normalised, sentences
from comap_jax.envs.webshop import actions, pages

_ASIN = r"(?=[a-z]{0,9}\d)[a-z\d]{10}\b"
_BOUGHT = re.compile(rf"bought ({_ASIN})(.*)", re.DOTALL)
_PAGE = re.compile(r"page (\d{1,9})\b")
_HIT = re.compile(rf"\b({_ASIN})(?: ({pages.PRICE})(.*))?")
_PRODUCT_PAGE = re.compile(r"\A< prev$|^price: \$|^options:", re.MULTILINE)
_FIXED = {"none", "rating n a", *map(normalised, (*pages.ITEM_BUTTONS, pages.NEXT))}


def facts(page: str, brief: bool = False) -> frozenset[str]:
    """The search page states only the task, so it has none."""
    return frozenset(_read(pages.condense(page.strip(), brief).lower()))


def echo(page: str, action: str) -> str:
    """An action's words tell only which page of results comes next."""
    verb, argument = actions.parse(action)
    if verb == "search":
        return "Page 1"
    turn = {pages.NEXT.lower(): 1, pages.PREVIOUS.lower(): -1}.get(argument)
    shown = _PAGE.match(pages.condense(page).lower())
    return f"Page {int(shown[1]) + turn}" if turn and shown else page


def _read(text: str) -> Iterator[str]:
    if bought := _BOUGHT.match(text):
        yield f"bought {bought[1]}"
        options = filter(None, map(normalised, bought[2].split(";")))
        yield from (f"bought {bought[1]} with {option}" for option in options)
    elif page := _PAGE.match(text):
        yield f"page {page[1]}"
        for asin, price, title in _HIT.findall(text):
            yield f"{asin} listed"
            if price:
                yield f"{asin} costs {price}"
            if title := normalised(title):
                yield f"{asin} titled {title}"
    elif _PRODUCT_PAGE.search(text):
        # A page that is cut off does not tell an option from a title or a feature.
        fields = sentences(re.sub(r"(?m)^options:|;", "\n", text))
        yield from (f"product has {field}" for field in fields - _FIXED)
