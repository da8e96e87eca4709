"""Exact distances to the goal, by breadth-first search backwards from the won positions."""

import functools
from collections.abc import Iterator

from comap_jax.envs.puzzles.board import Board, each
from comap_jax.envs.starting import Defect

MAX_EXPANSIONS = 2_000_000
"""Each takes one arrangement of the boxes at one distance, with all the player's cells at once."""

Layer = dict[int, int]
"""For each arrangement of the boxes, the cells on which the player may stand."""


def layers(room: Board, has_boxes: bool) -> Iterator[Layer]:
    """Yields the positions that are 0, 1, 2 and more moves from winning. All others are dead."""
    floor, stride, expansions = room.floor, room.width + 1, 0
    layer = {room.goals: floor & ~room.goals} if has_boxes else {0: room.goals}
    seen = dict(layer)
    while layer:
        yield layer
        if (expansions := expansions + len(layer)) > MAX_EXPANSIONS:
            raise Defect(f"The expert gave up on this level after {MAX_EXPANSIONS:,} expansions.")
        reached: Layer = {}
        for boxes, players in layer.items():
            free = floor & ~boxes
            walked = (players << 1 | players >> 1 | players << stride | players >> stride) & free
            reached[boxes] = reached.get(boxes, 0) | walked
            for step in 1, stride:  # A push undone: the player steps back, and the box follows.
                if pulling := players & boxes >> step & free << step:
                    for cell in each(pulling):
                        pulled = boxes ^ cell << step | cell
                        reached[pulled] = reached.get(pulled, 0) | cell >> step
                if pulling := players & boxes << step & free >> step:
                    for cell in each(pulling):
                        pulled = boxes ^ cell >> step | cell
                        reached[pulled] = reached.get(pulled, 0) | cell << step
        layer = {}
        for boxes, players in reached.items():
            known = seen.get(boxes, 0)
            if new := players & ~known:
                layer[boxes], seen[boxes] = new, known | new


class Solver:
    """Knows every position of one room. It searches once, when it is first asked."""

    def __init__(self, level: Board) -> None:
        self._level = level

    def distance(self, board: Board) -> int | None:
        """Returns the fewest moves that win, or None in a dead position."""
        for moves, layer in enumerate(self._layers):
            if layer.get(board.boxes, 0) & board.player:
                return moves
        return None

    @functools.cached_property
    def _layers(self) -> list[Layer]:
        return list(layers(self._level, has_boxes=bool(self._level.boxes)))


def distance(board: Board) -> int | None:
    """Returns the fewest moves that win, or None. The latest rooms are searched only once."""
    return _solver(board._replace(boxes=board.goals if board.boxes else 0, player=0)).distance(
        board
    )


_solver = functools.lru_cache(maxsize=64)(Solver)
