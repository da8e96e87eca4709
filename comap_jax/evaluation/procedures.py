"""Lays out ProPlay's graph for the report: a column of boxes, with arcs on either side."""

import collections
import math
from typing import NamedTuple

from comap_jax.types import Record

MOST_DRAWN = 40
BOX_WIDTH, BOX_HEIGHT = 280, 26
_ROW, _LABEL = 42, 38
_REACH, _MARGIN = 200, 10


class Box(NamedTuple):
    """A procedure's node, with its label and its position in the drawing."""

    x: int
    y: int
    label: str
    node: Record


class Arc(NamedTuple):
    """A transition as an SVG curve, whose width shows its uses and whose tone shows its reward."""

    path: str
    width: float
    tone: str
    title: str


class Drawing(NamedTuple):
    """The layout of a procedure graph: the size of the canvas, and the shapes on it."""

    width: int
    height: int
    boxes: list[Box]
    arcs: list[Arc]


def lay_out(graph: Record) -> Drawing:
    """Draws the most used procedures, oldest first. Arcs go down on the right, up on the left."""
    nodes, uses = graph["nodes"], collections.Counter[int]()
    for edge in graph["edges"]:
        uses.update(dict.fromkeys((edge["source"], edge["target"]), edge["count"]))
    drawn = sorted(sorted(range(len(nodes)), key=lambda i: -uses[i])[:MOST_DRAWN])
    boxes = {
        i: Box(_REACH, _MARGIN + row * _ROW, _label(nodes[i]["name"]), nodes[i])
        for row, i in enumerate(drawn)
    }
    arcs = [
        _arc(boxes[edge["source"]], boxes[edge["target"]], edge)
        for edge in graph["edges"]
        if edge["source"] in boxes and edge["target"] in boxes
    ]
    return Drawing(BOX_WIDTH + 2 * _REACH, _MARGIN + len(boxes) * _ROW, [*boxes.values()], arcs)


def transitions(graph: Record) -> list[list[str]]:
    """A row for each edge, the most used first: its ends, its uses and its mean reward."""
    names = [node["name"] for node in graph["nodes"]]
    return [
        [f"{names[e['source']]} → {names[e['target']]}", f"{e['count']:,}", f"{_mean(e):.2f}"]
        for e in sorted(graph["edges"], key=lambda edge: -edge["count"])
    ]


def _arc(source: Box, target: Box, edge: Record) -> Arc:
    side, rows = (1 if target.y > source.y else -1), abs(target.y - source.y) / _ROW
    x = source.x + (BOX_WIDTH if side > 0 else 0)
    bend = round(x + side * 1.25 * _REACH * rows / (rows + 4))
    start, end = source.y + BOX_HEIGHT // 2 + 6 * side, target.y + BOX_HEIGHT // 2 - 6 * side
    ends = f"{source.node['name']} → {target.node['name']}"
    return Arc(
        f"M {x} {start} C {bend} {start}, {bend} {end}, {x + 9 * side} {end}",
        round(min(1 + 0.6 * math.log2(edge["count"]), 5), 1),
        "rewarded" if _mean(edge) >= 0.5 else "unrewarded",
        f"{ends}: uses {edge['count']}, mean reward {_mean(edge):.2f}",
    )


def _mean(edge: Record) -> float:
    return edge["reward"] / edge["count"]


def _label(name: str) -> str:
    return name if len(name) <= _LABEL else f"{name[: _LABEL - 1]}…"
