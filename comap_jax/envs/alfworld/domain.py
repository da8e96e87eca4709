"""Checks that a game's PDDL domain states the rules that the engine implements."""

import hashlib
import re
from typing import NamedTuple

from comap_jax.envs.alfworld import pddl
from comap_jax.envs.alfworld.pddl import Unplayable

# Each action that `RoomGame` implements, with a digest of its definition in ALFWorld's domain.
# The digest ignores layout, comments, case, and which kinds of thing serve as the action's tool.
_DIGESTS = {
    "look": "964537670a82",
    "inventory": "727447207576",
    "examinereceptacle": "12443f69cdc7",
    "examineobject": "40854c8884ff",
    "gotolocation": "94a4282d4668",
    "openobject": "5084e261facf",
    "closeobject": "d8e65b64aa36",
    "pickupobject": "270c27da26a1",
    "putobject": "bc06b1613084",
    "cleanobject": "6be031cae746",
    "heatobject": "ba17e2f2a597",
    "coolobject": "b5bbaf98753b",
    "toggleobject": "2171f0437865",
    "sliceobject": "1aefc8ee0c91",
    "help": "0e9ff6a8438f",
}
_TOOL = re.compile(r"\((?:receptacletype \?r|objecttype \?ko) (\w+)type\) ")


class Domain(NamedTuple):
    """What may vary between the domains that the engine plays."""

    tools: dict[str, tuple[str, ...]]
    has_help: bool


def read_domain(text: str) -> Domain:
    """Raises `Unplayable`, naming the action, if the rules are not the engine's."""
    actions = _actions(text)
    for name, definition in actions.items():
        if _DIGESTS.get(name) != _digest(definition):
            raise Unplayable(f"the fast engine does not implement its rule for {name!r}")
    if missing := sorted(_DIGESTS.keys() - actions.keys() - {"help"}):
        raise Unplayable(f"its domain lacks the action {missing[0]!r}")
    tools = {
        verb: tuple(_TOOL.findall(actions[f"{verb}object"]))
        for verb in ("clean", "heat", "cool", "slice")
    }
    return Domain(tools, has_help="help" in actions)


def _actions(text: str) -> dict[str, str]:
    """Returns each action's definition, with a space after every closing parenthesis."""
    match pddl.parse(pddl.normalise(text)):
        case [["define", *sections]]:
            pass
        case _:
            raise Unplayable("its pddl_domain is not a PDDL domain")
    actions = {}
    for section in sections:
        match section:
            case [":action", str(name), *_]:
                actions[name] = re.sub(r"\) ?", ") ", pddl.unparse(section))
            case ["domain" | ":requirements" | ":types" | ":predicates" | ":functions", *_]:
                pass
            case _:
                excerpt = pddl.unparse(section)[:60]
                raise Unplayable(f"the fast engine does not implement {excerpt!r}")
    return actions


def _digest(definition: str) -> str:
    rule = _TOOL.sub("", definition).encode(errors="surrogatepass")
    return hashlib.sha256(rule).hexdigest()[:12]
