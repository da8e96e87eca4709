"""Reads a game's replies out of its TextWorld grammar.

The words may be anything. The commands, and the conditions under which each reply is given, must
be those that the engine implements.
"""

import json
import re
from typing import Any

from comap_jax.envs.alfworld.pddl import Unplayable, require_text
from comap_jax.envs.rooms.rules import Wording
from comap_jax.envs.rooms.scene import TREATMENTS

REJECTION = "Nothing happens."
MAX_TEXT = 10_000
MAX_SYMBOLS = 2000
"""How many symbols and fields all the replies may expand. Symbols can multiply, or form a cycle."""

_TASK = re.compile(r'("task"\s*:\s*\[\s*\{\s*"rhs"\s*:\s*)("(?:[^"\\]|\\.)*")')
_PUT = re.compile(r'action\s+PutObject\s*\{\s*template\s*::\s*"(\S+) \{o\} (\S+) \{r\}"')
_ACTION = re.compile(
    r'action\s+(\w+)\s*\{\s*template\s*::\s*"([^"\n]*)"\s*;\s*feedback\s*::\s*"([^"]*)"'
)
_RULES = re.compile(r'grammar\s*::\s*"""(.*?)"""', re.DOTALL)
_MARKUP = re.compile(r"(\[\{.*?\}\]|\{.*?\}|#.*?#)")

# The conditions and the fields below are written as `_compact` leaves them.
_FACING = "atlocation(a,l)&receptacleatlocation(r,l)"
_STRAY = "atlocation(a,l)&objectatlocation(o,l)&receptacleatlocation(r,l)&not_inreceptacle(o,r)"
_PLACED = "receptacleatlocation(r,l)"

_OBJECT = {"{o.name}": "{object}"}
_RECEPTACLE = {"{r.name}": "{receptacle}"}
_BOTH = _OBJECT | _RECEPTACLE
_VIEW = _RECEPTACLE | {"#examineReceptacle.feedback#": "{view}"}
_CONTENTS = _RECEPTACLE | {"[{o.indefinite+' '+o.name|inreceptacle(o,r)}]": "{items}"}
_INSIDE = _OBJECT | {"[{o2.indefinite+' '+o2.name|inreceptacleobject(o2,o)}]": "{items}"}
_HELD = {"[{o.indefinite+' '+o.name|holds(a,o)}]": "{items}"}
_NEARBY = {f"[{{r.name|{_FACING}}}]": "{receptacles}", "#list_objects_on_the_floor#": "{items}"}

# The conditions on which `examine` may depend, and the engine's trait or mark for each.
_FEATURES = {
    f"{predicate}(o)": predicate.removeprefix("is")
    for predicate in (
        *("isreceptacleobject", "toggleable", "sliceable"),
        *("isclean", "ishot", "iscool", "issliced", "istoggled"),
        "not_istoggled",  # Never holds: nothing removes the mark.
    )
}


def split_task(grammar: str) -> tuple[str, str]:
    """Returns the task sentence, and the rest of the grammar, which many games share."""
    match = _TASK.search(grammar)
    if not match:
        raise Unplayable("its grammar states no task")
    try:
        task = _checked(json.loads(match[2]))
    except json.JSONDecodeError as error:
        raise Unplayable(f"its task is malformed ({error})") from error
    if _MARKUP.search(task):
        raise Unplayable(f"its task {task!r} is not plain text")
    return task, f'{grammar[: match.end(1)]}""{grammar[match.end() :]}'


def read_put(grammar: str) -> tuple[str, str]:
    """Returns the words of the put command, which tell the old grammar from the new."""
    match = _PUT.search(grammar)
    if not match:
        raise Unplayable("its grammar has no command that puts an object down")
    return _checked(match[1]), _checked(match[2])


def read_wording(text: str, *, has_help: bool) -> Wording:
    """Raises `Unplayable`, naming the part, if the engine would not follow this grammar."""
    grammar = _Grammar(text)
    reply, fill = grammar.reply, grammar.fill
    verb, link = read_put(text)

    go = "go to [{r.name|receptacleatlocation(r,lend)}]"
    facing, room = grammar.branches(grammar.feedback("look", "look"), _FACING)
    carrying, empty = grammar.branches(grammar.feedback("inventory", "inventory"), "holdsany(a)")
    interior, closed, surface = grammar.branches(
        grammar.feedback("examineReceptacle", "examine {r}"), "openable(r)&opened(r)", "openable(r)"
    )
    use, _, _ = grammar.branches(
        grammar.feedback("ToggleObject", "use {o}"), "toggleable(o)&istoggled(o)", "toggleable(o)"
    )
    nothing = fill("#list_empty#", {})
    grammar.require_list("#list_appliances#", "r", _PLACED, nothing)
    grammar.require_list("#list_objects_on_the_floor#", "o", _STRAY, nothing)
    overview = fill(room, {"#list_appliances#": "{items}"})
    return Wording(
        opening=fill("#intro#", {"#look.feedback#": overview, "#task#": "{task}"}),
        rejection=REJECTION,
        help=reply("help", "help", {}) if has_help else None,
        facing_nothing=overview.format(items=nothing),  # `look` lists only what is near.
        facing=fill(facing, _NEARBY),
        surface=fill(surface, _CONTENTS),
        interior=fill(interior, _CONTENTS),
        closed=fill(closed, _RECEPTACLE),
        carrying=fill(carrying, _HELD),
        empty_handed=fill(empty, {}),
        descriptions=grammar.descriptions(grammar.feedback("examineObject", "examine {o}")),
        go=reply("GotoLocation", go, _VIEW | {"{lend.name}": "{spot}"}),
        open=reply("OpenObject", "open {r}", _VIEW),
        close=reply("CloseObject", "close {r}", _RECEPTACLE),
        take=reply("PickupObject", "take {o} from {r}", _BOTH),
        put=reply("PutObject", f"{verb} {{o}} {link} {{r}}", _BOTH),
        treat={verb: reply(f"{verb}Object", verb + " {o} with {r}", _BOTH) for verb in TREATMENTS},
        use=fill(use, _OBJECT),
        slice=reply(
            "SliceObject", "slice {co} with {ko}", {"{co.name}": "{object}", "{ko.name}": "{knife}"}
        ),
        article="a ",
        separator=fill("#list_separator#", {}),
        last_separator=fill("#list_last_separator#", {}),
        nothing=nothing,
    )


class _Grammar:
    """A grammar's commands, and its symbols, each a list of conditional texts."""

    def __init__(self, text: str) -> None:
        text = re.sub(r"(?m)^[ \t]*#.*\n", "", text.replace("\r\n", "\n"))
        self._actions = {name.lower(): rest for name, *rest in _ACTION.findall(text)}
        self._symbols: dict[str, list[tuple[str, str]]] = {}
        self._expanded = 0
        for block in _RULES.findall(text):
            try:
                self._add_symbols(json.loads(block))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise Unplayable(f"its grammar is malformed ({error})") from error

    def _add_symbols(self, block: dict[str, Any]) -> None:
        for name, rules in block.items():
            self._symbols[f"#{name}#"] = [
                (_compact(rule.get("condition", "")), rule["rhs"].replace("\r\n", "\n"))
                for rule in rules
            ]

    def feedback(self, action: str, template: str) -> str:
        """Returns the unexpanded reply to an action, whose command must have this form."""
        actual, feedback = self._actions.get(action.lower(), ("", ""))
        if _MARKUP.sub(lambda markup: _compact(markup[0]), _checked(actual)) != template:
            raise _refusal(action)
        return feedback

    def reply(self, action: str, template: str, fields: dict[str, str]) -> str:
        """Returns the reply to an action as a format string."""
        return self.fill(self.feedback(action, template), fields)

    def branches(self, symbol: str, *conditions: str) -> list[str]:
        """Returns a symbol's text for each of exactly these conditions, then its default."""
        rules = self._symbols.get(symbol, [])
        if [condition for condition, _ in rules] != [*conditions, ""]:
            raise _refusal(symbol)
        return [text for _, text in rules]

    def fill(self, text: str, fields: dict[str, str]) -> str:
        """Makes a format string: markup in `fields` is replaced, and other symbols expanded."""
        filled, pending = [], _pieces(text)
        while pending:
            piece = pending.pop()
            if not re.search(r"[][{}#]", piece):
                filled.append(piece)
                continue
            self._expanded += 1
            if self._expanded > MAX_SYMBOLS:
                raise Unplayable(f"its replies use more than {MAX_SYMBOLS:,} symbols, at {piece!r}")
            if _compact(piece) in fields:
                filled.append(fields[_compact(piece)])
            else:
                (expansion,) = self.branches(piece)
                pending += _pieces(expansion)
        return _checked("".join(filled))

    def require_list(self, symbol: str, variable: str, condition: str, nothing: str) -> None:
        """Checks that a symbol lists, each with its article, the things that meet a condition."""
        overview = f"#overview({variable})#"
        listing, empty = self.branches(symbol, condition)
        if _compact(listing) != f"[{{{overview}|{condition}}}]" or empty != nothing:
            raise _refusal(symbol)
        (entry,) = self.branches(overview)
        if entry.replace(" or r.id", "") != f"{{{variable}.indefinite}} {{{variable}.name}}":
            raise _refusal(overview)

    def descriptions(self, symbol: str) -> tuple[tuple[frozenset[str], str], ...]:
        """Returns the texts that describe an object, each with the features that it needs."""
        rules = self._symbols.get(symbol, [])
        needs = [condition.split("&") if condition else [] for condition, _ in rules]
        if [] not in needs or not all(_FEATURES.keys() >= set(terms) for terms in needs):
            raise _refusal(symbol)
        return tuple(
            (frozenset(_FEATURES[term] for term in terms), self.fill(text, _INSIDE))
            for terms, (_, text) in zip(needs, rules, strict=True)
        )


def _pieces(text: str) -> list[str]:
    """Splits a text into words and markup, last first. TextWorld skips leading white space."""
    return _MARKUP.split(_checked(text.lstrip()))[::-1]


def _checked(text: str) -> str:
    if len(text) > MAX_TEXT:
        raise Unplayable(f"its grammar has a text of more than {MAX_TEXT:,} characters")
    require_text(text)
    return text


def _compact(markup: str) -> str:
    """Drops the types of variables, and all spaces but a quoted one."""
    return re.sub(r"(' ')|:\s*\w+|\s", r"\1", markup)


def _refusal(part: str) -> Unplayable:
    return Unplayable(f"the fast engine does not implement its grammar for {part!r}")
