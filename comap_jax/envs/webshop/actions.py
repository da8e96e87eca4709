"""WebShop's two actions, `search[words]` and `click[name]`."""

import re

_LOOSE_ACTION = re.compile(r"(search|click)\s*\[(.*)\]", re.IGNORECASE)
_FRAME = re.compile(r"^find me |, and price lower than [\d.]+ dollars$")


def parse(action: str) -> tuple[str, str]:
    """Returns the verb and the argument as WebShop reads them; both empty if it cannot."""
    # WebShop matches `(.+)\[(.+)\]`, which takes quadratic time on brackets that never close.
    inside = action.partition("\n")[0].rpartition("]")[0]
    bracket = inside.rfind("[", 0, -1)
    return (inside[:bracket], inside[bracket + 1 :].lower()) if bracket > 0 else ("", "")


def click(name: str) -> str:
    return f"click[{name.lower()}]"


def can_click(name: str) -> bool:
    """Some options cannot be spelt, such as those with an opening bracket."""
    return name != "search" and parse(click(name)) == ("click", name.lower())


def search(query: str) -> str:
    return f"search[{query}]"


def query_for(instruction: str) -> str:
    """Returns the instruction's own words, without its stock opening and the price."""
    return _searchable(_FRAME.sub("", instruction.lower())) or "product"


def command(action: str) -> str:
    """Mends case and spacing. Spaces within a name stay, since some options have two in a row."""
    match = _LOOSE_ACTION.match(action := " ".join(action.strip().splitlines()))
    if not match:
        return " ".join(action.split())
    if match[1].lower() == "search":
        return search(_searchable(match[2].lower()))
    return click(match[2].strip())


def _searchable(text: str) -> str:
    return " ".join(re.sub(r"[\[\]]", " ", text).split())
