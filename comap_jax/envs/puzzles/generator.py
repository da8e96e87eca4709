"""Draws levels, and assigns them to splits by their content.

A room is a level without its boxes and player. Its split follows from a hash of the room alone,
however it is turned or mirrored. So whatever the seed and the options, no position that play can
reach in one split is ever reached in another.
"""

import hashlib
import itertools
import random
import threading
from collections.abc import Set
from typing import NamedTuple

from comap_jax.envs.puzzles.board import Board, each
from comap_jax.envs.puzzles.solver import layers
from comap_jax.errors import UserError

_SPLIT_OF_HASH = (*["train"] * 5, "tuning", "test", "test_hard")
_OBSTACLES = 3 / 16, 6 / 16  # The least and the greatest share of the inner cells.
_TRIES = 10_000
_CHECKED_LEVELS, _CHECKED_TRIES = 5, 100
_SMALL = 16  # Inner cells. With more there are millions of rooms, and levels hardly ever repeat.


class Recipe(NamedTuple):
    """The kind of level to draw. One with boxes has a border of walls, which `size` includes."""

    size: int
    boxes: int
    min_moves: int
    max_moves: int


class Level(NamedTuple):
    """A solvable starting board, with the fewest moves that win it."""

    board: Board
    moves: int
    """The length of its shortest solution."""


def room_key(board: Board) -> bytes:
    """Returns a hash that is the same for a room's eight rotations and reflections."""
    stride = board.width + 1
    obstacles, goals = (int(f"{cells:b}") for cells in (board.obstacles, board.goals))
    digits = f"{obstacles + 2 * goals:0{stride * board.height}}"
    rows = [digits[at + 1 : at + stride] for at in range(0, len(digits), stride)]
    columns = [digits[at::stride] for at in range(1, stride)]
    views = ["/".join(lines) for lines in (rows, rows[::-1], columns, columns[::-1])]
    return hashlib.sha256(min(*views, *(view[::-1] for view in views)).encode()).digest()


class Generator:
    """The levels of one split, each drawn when it is first asked for, in no room of `excluded`."""

    def __init__(self, recipe: Recipe, split: str, seed: int, excluded: Set[bytes]) -> None:
        self._recipe, self._split, self._seed, self._excluded = recipe, split, seed, excluded
        size = recipe.size
        span = range(1, size - 1) if recipe.boxes else range(size)
        self._inner = [1 << row * (size + 1) + column for row in span for column in span]
        self._border = Board(size, size, 0, 0).cells - sum(self._inner)
        self._avoids_repeats = split != "train" and len(self._inner) <= _SMALL
        self._levels: dict[int, Level] = {}
        self._taken: set[Level] = set()
        self._lock = threading.Lock()

    def level(self, number: int) -> Level:
        """Where a level could repeat an earlier one, all the earlier ones are drawn first."""
        with self._lock:
            while number not in self._levels:
                due = len(self._levels) if self._avoids_repeats else number
                self._levels[due] = level = self._draw(due, _TRIES, self._taken)
                if self._avoids_repeats:
                    self._taken.add(level)
            return self._levels[number]

    def check(self) -> None:
        """Refuses a recipe that so few rooms fit that some task might find none."""
        for number in range(_CHECKED_LEVELS):
            self._draw(number, _CHECKED_TRIES, set())

    def owns(self, board: Board) -> bool:
        """Whether a level's room belongs to this split. `tuning_hard` has `tuning`'s."""
        key = room_key(board)
        owner = _SPLIT_OF_HASH[key[0] % len(_SPLIT_OF_HASH)]
        return owner == self._split.replace("tuning_hard", "tuning") and key not in self._excluded

    def _draw(self, number: int, tries: int, taken: Set[Level]) -> Level:
        rng = random.Random(f"{self._seed}/{self._split}/{number}")
        for _ in range(tries):
            level = self._place(self._room(rng), rng)
            if level and level not in taken:
                return level
        size, boxes, least, most = self._recipe
        raise UserError(
            f"Too few levels of size {size}{f' and boxes {boxes}' * bool(boxes)} take {least} to "
            f"{most} moves to fill the split {self._split}. Lower min_moves, or raise max_moves."
        )

    def _room(self, rng: random.Random) -> Board:
        size, goals = self._recipe.size, self._recipe.boxes or 1
        least, most = (round(share * len(self._inner)) for share in _OBSTACLES)
        while True:
            cells = rng.sample(self._inner, goals + rng.randint(least, most))
            room = Board(size, size, self._border + sum(cells[goals:]), sum(cells[:goals]))
            if self.owns(room):
                return room

    def _place(self, room: Board, rng: random.Random) -> Level | None:
        """Chooses evenly among the positions at a wanted distance that have no box on a goal."""
        _, boxes, least, most = self._recipe
        wanted = itertools.islice(layers(room, has_boxes=bool(boxes)), least, most + 1)
        groups = [
            (moves, arrangement, players)
            for moves, layer in enumerate(wanted, least)
            for arrangement, players in layer.items()
            if not arrangement & room.goals
        ]
        if not groups:
            return None
        ((moves, arrangement, players),) = rng.choices(groups, [g[2].bit_count() for g in groups])
        return Level(room._replace(boxes=arrangement, player=rng.choice([*each(players)])), moves)
