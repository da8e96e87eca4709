"""The facts in the simulator's replies. They are read from the condensed form of any text.

That form has no punctuation between things, so they are told apart by the shapes of their names.
Nor does it show where a container's contents end, so a thing is placed in its room at any depth.
"""

import re
from collections.abc import Iterator

from comap_jax.envs.facts import REJECTED, sentences
from comap_jax.envs.scienceworld import text

_PLACE = (
    "art studio|bathroom|bedroom|foundry|greenhouse|hallway|kitchen|living room|outside|workshop"
)
_MODIFIER = (
    "adult|baby|juvenile|hatchling|dead|solid|liquid|gaseous|large|small|wilting|blank|round"
    "|wrinkly|spherical|square|black|blue|brown|green|grey|pink|purple|red|violet|white|yellow"
    r"|[a-z]{3,6}-[a-z]{3,6}|orange(?= apricot| light\b| pea\b| wire| flower(?! pot))"
    "|self watering|light"
)
_COMPOUND = (
    r"unknown (?:substance |material )?[a-z]\b|inclined plane [a-z]\b|paint (?:cupboard|closet)"
    r"|inclined plane with (?:an? )?[a-z ]{1,24}? surface|(?:salt|sugar|soapy) water|mixed nuts"
    r"|ultra low temperature freezer|finger painting|peanut butter(?: with [a-z]+(?= sandwich))?"
    r"|book (?!shelf)[^.:]{1,130}? by [a-z ]{0,24}?(?:poet|shelley|melville|austen|doyle|darwin)"
)
_NEVER_ALONE = (
    "bear|block|box|buzzer|chloride|cup|egg|foil|fork|furnace|generator|hive|ink|jar|jay|juice|motor"
    "|paint(?! cupboard| closet)|panel|pit|plant|pot|salad|sandwich|seed(?! jar)|shelf"
    "|tortoise|tree"
)
_NAME = (
    rf"(?:recipe titled instructions to make )?(?:(?:{_MODIFIER}) ){{0,3}}(?:{_COMPOUND}|[a-z]+)"
    rf"(?: (?:{_NEVER_ALONE})\b){{0,3}}(?:(?<=pot) \d+|(?<=terminal) \d)?\b"
)
_TERMINAL = r"(?:anode|cathode|terminal \d)"
_FILLER = (
    "a|agent|air|also|an|and|called|closed|connected|deactivated|door|here|in|is|it|its|nothing"
    "|off|see|substance|that|the|to|turned|which|you"
)
_PHRASES = (
    rf"door to (?:the )?(?P<door>{_PLACE})(?: \(?that is (?P<door_state>open|closed))?",
    rf"(?:(?:on|in) the(?! [a-z]+ stage)|the(?= [a-z ]{{1,40}} door\b)) (?P<again>{_NAME})",
    r"(?P<on>on|activated)",
    r"(?P<state>open|-?\d+ degrees celsius|time reads \d+ ticks|[a-z]+ stage)",
    r"with (?:a )?(?P<height>[a-z]+ height)",
    r"(?:approximately|at the) (?P<position>\d+% down|bottom|top)(?: of)?(?: the)?(?: plane)?",
    rf"(?P<end>{_TERMINAL}) is connected to:? (?P<other>(?:{_NAME} )?{_TERMINAL}|{_NAME})",
    r"(?P<contains>with|containing)",
    rf"currently reading (?:a )?temperature of|{_FILLER}",
    rf"(?P<thing>{_NAME})",
)
_PHRASE = re.compile(rf"(?<![\w-])(?:{'|'.join(_PHRASES)})\b")
_LISTING = re.compile(
    rf"\bin the ({_PLACE}):|\bis called the ({_PLACE})|\bin your (inventory)"
    rf"|\Ainside the ({_NAME})|\A(?=an? )"
)
_EVENTS = [
    (re.compile(pattern), fact)
    for pattern, fact in [
        (rf"you (?:move|move through \w+|teleport) to ({_PLACE})", "agent in {}"),
        (r"(?:disconnecting .{1,99} )?you move (.{1,99}) to (.{1,99})", "{} in {}"),
        (r"(.{1,99}) is now activated", "{} on"),
        (r"(.{1,99}) is now deactivated", "{} off"),
        (r"(.{1,99}) is now (open|closed)", "{} {}"),
        (
            rf"({_TERMINAL}) on (.{{1,99}}) is now connected to ({_TERMINAL}) on (.{{1,99}})",
            "{1} {0} to {3} {2}",
        ),
    ]
]
_ECHOES = [
    (re.compile(pattern), reply)
    for pattern, reply in [
        (r"go(?: to)? (.+)", "You move to the {}."),
        (r"teleport to (.+)", "You teleport to the {}."),
        (r"pick up (.+)", "You move the {} to the inventory."),
        (r"move (.+?) to (.+)", "You move the {} to the {}."),
        (r"pour (.+?) in(?:to)? (.+)", "You pour the contents of the {} into the {}."),
        (r"(open|close) (?:door to .+|.+ door)", "The door is now {}."),
        (r"(open|close|activate|deactivate) (.+)", "The {1} is now {0}."),
        (r"focus on (.+)", "You focus on the {}."),
        (
            rf"connect (.{{1,99}}) ({_TERMINAL}) to (.{{1,99}}) ({_TERMINAL})",
            "{1} on {0} is now connected to {3} on {2}",
        ),
        (r"wait", "You decide to wait for 10 iterations."),
        (r"wait1", "You decide to wait for 1 iterations."),
    ]
]
_PARTICIPLES = {"close": "closed", "activate": "activated", "deactivate": "deactivated"}


def facts(observation: str) -> frozenset[str]:
    """A sentence that tells no thing's place or state is one fact, as it stands."""
    short = text.condense(observation.strip())
    if text.is_rejection(short):
        return REJECTED
    if text.is_question(short):
        return frozenset({"ambiguous"})
    short = short.lower().replace("wireits ", "wire its ")  # As the simulator describes a wire.
    if listing := _LISTING.search(short):
        place = next(filter(None, listing.groups()), None)
        here = [f"agent in {place}"] if listing[1] or listing[2] else []
        return frozenset([*here, *_listed(short[listing.end() :], place)])
    return frozenset(map(_event, sentences(short.partition("your task is")[0])))


def echo(action: str) -> str:
    for pattern, reply in _ECHOES:
        if match := pattern.fullmatch(text.command(action)):
            return reply.format(*(_PARTICIPLES.get(word, word) for word in match.groups()))
    return action


def _event(sentence: str) -> str:
    for pattern, fact in _EVENTS:
        if match := pattern.fullmatch(sentence):
            return fact.format(*match.groups())
    return sentence


def _listed(things: str, place: str | None) -> Iterator[str]:
    """With no `place`, this describes the first thing, which holds the others.

    That a thing is off, closed or empty is no fact, since condensed text leaves it out.
    """
    last, holder = place, None
    for phrase in _PHRASE.finditer(things):
        found = phrase[phrase.lastgroup or 0]
        match phrase.lastgroup:
            case "thing":
                yield f"{found} in {place}" if place else found
                if holder:
                    yield f"{holder} not empty"
                place, last, holder = place or found, found, None
            case "contains":
                holder = last
            case "again":
                last = found
                holder = found if phrase[0].startswith(("on ", "in ")) else None
            case "door_state":
                yield f"door to {phrase['door']} {found}"
            case "other":
                yield f"{last} {phrase['end']} to {found}"
            case "on":
                yield f"{last} on"
            case "state" | "height" | "position":
                yield f"{last} {found}"
            case None if found == "nothing":
                holder = None
