"""The game's language: observations, actions, and its replies to those that it cannot read."""

import re

from comap_jax.envs.plancraft.table import OUTPUT, STORAGE, Inventory, Transfer

SLOTS = (
    "[0]",
    *(f"[{row}{column}]" for row in "ABC" for column in "123"),
    *(f"[I{number}]" for number in range(1, len(STORAGE) + 1)),
)
MAX_QUANTITY = 64
GIVE_UP = "impossible: the inventory cannot yield the target"
STOPPED = "Plancraft environment is terminate due to stop action"
OVER = "Plancraft environment is terminated"
REJECTIONS = "Format Error: ", "Only select actions from the following: "

_FIELDS = r" from (\[[ABCI]?\d+\])", r" to (\[[ABCI]?\d+\])", r"with quantity (\d+)"
_NO_MATCH = "'NoneType' object has no attribute 'group'"  # The official reply quotes Python's.
_TARGET = re.compile(r"Craft an item of type: (\w+)\ninventory:")
_LINE = re.compile(r"\n - (\w+) (\[\w+\]) quantity (\d+)")
_CONDENSED = re.compile(r" ([a-z][a-z ]*) (\[\w+\])(?: (\d+))?")


class UnreadableError(Exception):
    """Its message is the game's reply."""


def describe(target: str, inventory: Inventory) -> str:
    lines = (f"\n - {item} {SLOTS[slot]} quantity {n}" for slot, (item, n) in inventory.items())
    return f"Craft an item of type: {target}\ninventory:{''.join(lines)}"


def in_words(item: str) -> str:
    return item.replace("_", " ")


def condense(observation: str) -> str:
    """Writes `craft oak slab: oak planks [I2] 3 bowl [I7]`. A quantity of 1 is left out."""
    if not (target := _TARGET.match(observation)):
        return observation
    stacks = (
        f" {item} {slot}" + f" {n}" * (n != "1") for item, slot, n in _LINE.findall(observation)
    )
    return in_words(f"craft {target[1]}:{''.join(stacks)}")


def stacks(observation: str) -> dict[str, tuple[str, int]]:
    """Reads the item and the quantity in each slot, from raw or condensed text."""
    found = _LINE.findall(observation) or _CONDENSED.findall(observation.partition(":")[2])
    return {slot: (in_words(item), int(n[:9] or 1)) for item, slot, n in found}


def spell(transfer: Transfer, item: str) -> str:
    """The game skips words between an action's parts, so this names the item that it means."""
    verb, source, destination, quantity = transfer
    slots = f"from {SLOTS[source]} to {SLOTS[destination]}"
    return f"{verb}: {in_words(item)} {slots} with quantity {quantity}"


def parse(action: str, may_give_up: bool) -> Transfer | None:
    """Returns None for `impossible`. A keyword counts wherever it stands."""
    for verb in "move", "smelt":
        if f"{verb}:" in action:
            return _transfer(verb, action)
    if not (may_give_up and "impossible:" in action):
        raise UnreadableError(f"{REJECTIONS[1]}move, smelt{', impossible' * may_give_up}")
    if "impossible: " not in action:
        raise _format_error(_NO_MATCH, "impossible: <reason>")
    return None


def _transfer(verb: str, action: str) -> Transfer:
    form = f"{verb}: from [Source] to [Target] with quantity N"
    fields = [found[1] for field in _FIELDS if (found := re.search(field, action))]
    if len(fields) < len(_FIELDS):
        raise _format_error(_NO_MATCH, form)
    source, destination = map(_slot_number, fields[:2])
    quantity, anywhere = float(fields[2]), "[A1] to [C3] or [I1] to [I36]"
    for is_wrong, reason in (
        (min(source, destination) < 0, f"[Source] and [Target] must be [0] or {anywhere}"),
        (source == destination, "[Source] and [Target] must be different"),
        (source >= len(SLOTS), f"[Source] must be [0] or {anywhere}"),
        (destination == OUTPUT, f"You cannot {verb} items into [0]"),
        (destination >= len(SLOTS), f"[Target] must be {anywhere}"),
        (not 1 <= quantity <= MAX_QUANTITY, f"quantity must be between 1 and {MAX_QUANTITY}"),
    ):
        if is_wrong:
            raise _format_error(reason, form)
    return Transfer(verb, source, destination, int(quantity))


def _slot_number(name: str) -> int:
    """A name such as `[I50]` gets a number past the last slot, and a malformed one -1."""
    if stored := re.fullmatch(r"\[I([1-9]\d?)\]", name):
        return STORAGE.start - 1 + int(stored[1])
    return SLOTS.index(name) if name in SLOTS else -1


def _format_error(reason: str, form: str) -> UnreadableError:
    return UnreadableError(f"{REJECTIONS[0]}{reason}. Correct format: `{form}`")
