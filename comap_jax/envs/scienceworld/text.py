"""The simulator's language: what it takes, how it refuses, and how to say the same in less."""

import functools
import re

UNPARSED = "No known action matches that input."
CANCELLED = "Unknown action."
"""Begins the reply to anything but a number, after a numbered list of meanings."""

INSTRUCTION = """\
You carry out a science task in a text game. Its places are: art studio, bathroom, bedroom, \
foundry, greenhouse, hallway, kitchen, living room, outside, workshop. The commands, for things \
X and Y and a place P, are:
look around; look at X; look in X; inventory; read X
go to P (through one door); teleport to P
pick up X; put down X; move X to Y; pour X into Y; dunk X into Y; mix X
open X; close X; activate X; deactivate X; use X on Y; eat X; flush X
connect X to Y; disconnect X (in electrical tasks)
wait (ten turns); wait1 (one turn)
focus on X (gives X as your answer: a wrong X loses the game)
If the game lists numbered meanings of your command, the next command must be one of the numbers."""

_REFUSAL = re.compile(
    rf"{UNPARSED}|{CANCELLED}|I'm not sure |It'?s not clear |(You|That|Something) can't "
    r"|You must disconnect |Connections must |That (object (already|does not) appear|is already)"
    r"|The [^.\n:]* (is (already|not|locked|empty, so)|isn't|can't|aren't|does not|doesn't) ?"
    r"|[^.\n:]* (is already connected|appears broken, and can't)|That container is empty"
    r"|That thing doesn't appear |There is only one thing"
)
_PLACE = re.compile(
    r"(?:^|\n)This (?:room|outside location) is called the ([\w ]+)\."
    r"|^You (?:move|move through the \w+|teleport) to the ([\w ]+)\."
)

_NAME = r"[\w ]{1,200}"  # Bounded where a match may start within one, or the search is quadratic.
_FILLER = [
    (rf"This (?:room|outside location) is called the ({_NAME})\. [\w ,]+ see:", r"In the \1:"),
    (r"^\t(the agent|a substance called air|A door to the [\w ]+ \(that is open\))$", ""),
    (r"^You also see:", ""),
    (r" \(containing nothing\)|\. +(On|In) the [\w ]+ is: nothing\.", ""),
    (r"\. +The [\w ]+ door is (closed\.|(open)\.)", r" \2"),
    (rf"\.? {{1,20}}(?:On|In) the {_NAME} is: ", " with "),
    (r", which is (turned off|off|deactivated)", ""),
    (r"\(containing ", "with "),
    (r"(?<![\w(])(a substance called|an?(?= )|(?<=\t)A(?= )|the(?= ground)) ", ""),
    (r", which is|, currently reading temperature of|in the (?=\w+ stage)", " "),
]

_STOCK = (  # noqa: SIM905
    "a action already and animals are around at called clear containing door find first focus from "
    "get go here how in input inventory is it known life location look matches move n no not now "
    "on pick s see span task teleport that the then there thing to up with you your"
).split()
PIECES = rf" ?\b(?:flower pot \d+|\w+ box|living room|art studio|(?!(?i:{'|'.join(_STOCK)})\b)\w+)"
"""Each word is a token, but for runs of stock words, which stay together."""


def command(action: str) -> str:
    return " ".join(action.lower().split()).strip(" .\"'`")


def resets(action: str) -> bool:
    """Whether this may be `reset task`, which would undo a failure. The parser skips articles."""
    return "reset" in action.lower()


def is_rejection(observation: str) -> bool:
    return bool(_REFUSAL.match(observation.lstrip()))


def is_question(observation: str) -> bool:
    return observation.startswith("Ambiguous request:")


def place(observation: str) -> str | None:
    """Returns where the agent is, if this tells."""
    match = _PLACE.search(observation)
    return match and (match[1] or match[2])


def unordered(observation: str) -> list[list[str]]:
    """Returns the same for two observations that differ only in the order of their lists."""
    return sorted(sorted(re.findall(r"[\w-]+", line)) for line in observation.splitlines())


@functools.lru_cache(maxsize=2**12)
def condense(observation: str) -> str:
    """Shortens a room or the inventory to the names of its things. Other text only loses spaces."""
    if listing := re.search(r"^(This [\w ]+ is called|In your inventory)", observation, re.M):
        things = observation[listing.start() :]
        for pattern, replacement in _FILLER:
            things = re.sub(pattern, replacement, things, flags=re.M)
        observation = observation[: listing.start()] + re.sub(r"[,()]|\.(?!\d)", "", things)
    return " ".join(observation.split())
