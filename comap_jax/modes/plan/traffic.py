"""Counts what a program that was compiled for a GPU moves, from the text of its HLO.

For such a program XLA's own cost analysis is not available without the device.
"""

import math
import re
from typing import Any, NamedTuple

_LINE = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_CALLED = re.compile(r"(?:calls|condition|body|to_apply|_computations?)=(\{[^}]*\}|%[\w.-]+)")
_NAME = re.compile(r"%([\w.-]+)")
_FREE = "parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"
_SLICES = "slice", "dynamic-slice", "gather"
_UPDATE_AT = {"dynamic-update-slice": 1, "scatter": 2}  # These write into their first operand.
_COLLECTIVES = "all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute"


class Traffic(NamedTuple):
    """Of one call on one device. A loop that the data ends counts one turn."""

    bytes: int = 0
    """Read and written by kernels. Of two branches, the cheaper one counts."""
    weights: int = 0
    """Those of them that belong to the `variables` argument, or to copies of it."""
    collectives: int = 0
    open_loops: int = 0
    """Loops that the data ends, as often as they start. The host waits for each of their turns."""
    largest: int = 0
    """Elements in the largest buffer."""

    def then(self, other: "Traffic", turns: int = 1) -> "Traffic":
        *sums, _ = (x + turns * y for x, y in zip(self, other, strict=True))
        return Traffic(*sums, max(self.largest, other.largest))  # type: ignore[call-arg]


class _Instruction(NamedTuple):
    opcode: str
    bytes: int
    elements: int
    operands: list[str]
    called: list[str]
    turns: int | None
    place: int
    """Of a parameter among the arguments, or of an element in its tuple."""


_Computation = dict[str, _Instruction]


def count(hlo: str) -> Traffic:
    computations, entry = _parse(hlo)

    def walk(name: str, arguments: list[Any] | None) -> Traffic:
        """`arguments` say which are weights: a truth for an array, and a list for a tuple."""
        total, computation, is_weight = Traffic(), computations[name], dict[str, Any]()
        for key, each in computation.items():
            total, given = (
                total.then(Traffic(largest=each.elements)),
                [is_weight[x] for x in each.operands],
            )
            if each.opcode == "parameter":
                is_weight[key] = arguments[each.place] if arguments else key.startswith("variables")
            else:
                is_weight[key] = _gives_weights(each, given, computation)

            if each.opcode == "while":
                for part in each.called:
                    total = total.then(walk(part, given), each.turns or 1)
                total = total.then(Traffic(open_loops=each.turns is None))
            elif each.opcode == "conditional":
                total = total.then(min(walk(x, [given[i + 1]]) for i, x in enumerate(each.called)))
            elif each.opcode in ("call", "async-start"):
                total = total.then(walk(each.called[0], given))
            elif each.opcode not in _FREE and not each.opcode.endswith("-done"):
                moved = _moved(each, computation, computations)
                own = sum(
                    n
                    for n, mark in zip(moved, [*given, is_weight[key]], strict=True)
                    if mark is True
                )
                total = total.then(Traffic(sum(moved), own, each.opcode.startswith(_COLLECTIVES)))
        return total

    return walk(entry, None)


def _gives_weights(each: _Instruction, given: list[Any], computation: _Computation) -> Any:
    """What is made from weights and scalars alone is a copy of weights."""
    if each.opcode == "tuple":
        return given
    if each.opcode == "get-tuple-element" and isinstance(given[0], list):
        return given[0][each.place]
    if each.opcode in ("while", "opt-barrier"):
        return given[0]
    arrays = [
        mark for x, mark in zip(each.operands, given, strict=True) if computation[x].elements > 1
    ]
    return bool(arrays) and all(mark is True for mark in arrays)


def _moved(
    each: _Instruction, computation: _Computation, others: dict[str, _Computation]
) -> list[int]:
    """The bytes read of each operand, and then those written."""
    if each.opcode == "fusion":
        return _fused_bytes(each, others[each.called[0]])
    reads = (_read(each, i, computation[x].bytes) for i, x in enumerate(each.operands))
    return [*reads, _written(each, computation)]


def _read(user: _Instruction, place: int, size: int) -> int:
    """How much an instruction reads of its operand at `place`, which has `size` bytes."""
    if place == 0 and user.opcode in _SLICES:
        return min(user.bytes, size)
    return 0 if place == 0 and user.opcode in _UPDATE_AT else size


def _written(each: _Instruction, computation: _Computation) -> int:
    place = _UPDATE_AT.get(each.opcode)
    return computation[each.operands[place]].bytes if place else each.bytes


def _fused_bytes(fusion: _Instruction, body: _Computation) -> list[int]:
    def read(name: str) -> int:
        size = body[name].bytes
        uses = (
            read(key) if user.opcode == "bitcast" else _read(user, place, size)
            for key, user in body.items()
            for place, operand in enumerate(user.operands)
            if operand == name
        )
        return min(sum(uses), size)

    untouched = sum(each.bytes - _written(each, body) for each in body.values())
    inputs = sorted((each.place, name) for name, each in body.items() if each.opcode == "parameter")
    return [*(read(name) for _, name in inputs), max(fusion.bytes - untouched, 0)]


def _parse(hlo: str) -> tuple[dict[str, _Computation], str]:
    computations: dict[str, _Computation] = {}
    name = entry = ""
    for line in hlo.splitlines():
        if line.startswith(("%", "ENTRY")):
            name = _NAME.findall(line)[0]
            computations[name], entry = {}, name if line.startswith("ENTRY") else entry
        elif found := _LINE.fullmatch(line):
            key, shape, opcode, operands, attributes = found.groups()
            arrays = [
                (math.prod(map(int, filter(None, sides.split(",")))), int(bits or 8))
                for bits, sides in _ARRAY.findall(shape)
            ]
            if opcode == "custom-call" and "cublas" in attributes:
                del arrays[1:]  # Its workspace.
            turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
            place = re.match(r"\d+", operands) or re.search(r"(?<=index=)\d+", attributes)
            computations[name][key] = _Instruction(
                opcode,
                sum(elements * bits // 8 for elements, bits in arrays),
                max((elements for elements, _ in arrays), default=0),
                _NAME.findall(operands),
                _NAME.findall("".join(_CALLED.findall(attributes))),
                turns and int(turns[1]),
                int(place[0]) if place else 0,
            )
    return computations, entry
