"""The `sokoban` environment."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from comap_jax.envs.base import Played
from comap_jax.envs.options import whole_number
from comap_jax.envs.puzzles.board import MOVES, Board, Cell, Legend, each
from comap_jax.envs.puzzles.environment import Puzzle, in_words, move_range
from comap_jax.envs.puzzles.game import PuzzleGame
from comap_jax.envs.puzzles.generator import Recipe
from comap_jax.envs.puzzles.solver import distance
from comap_jax.errors import UserError, shortened

_WRITTEN = "level:"  # It is followed by the rows, between bars.
LEGEND = Legend(
    {
        "#": Cell.OBSTACLE,
        "_": Cell.EMPTY,
        "O": Cell.GOAL,
        "X": Cell.BOX,
        "√": Cell.BOX | Cell.GOAL,
        "P": Cell.PLAYER,
        "S": Cell.PLAYER | Cell.GOAL,
    },
    names=("wall", "target"),
)


def push(board: Board, move: str) -> Board:
    """The player walks, and pushes one box if the cell behind that is free."""
    floor = board.floor
    ahead = board.shifted(board.player, move) & floor
    if not ahead & board.boxes:
        return board._replace(player=ahead or board.player)
    if behind := board.shifted(ahead, move) & floor & ~board.boxes:
        return board._replace(player=ahead, boxes=board.boxes ^ ahead | behind)
    return board


class Sokoban(Puzzle):
    """A grid puzzle: push every box onto a target, with no way to pull one back."""

    name = "sokoban"
    success_means = "every box was on a target"
    instruction = (
        "You are playing Sokoban, and see the board after each move. # is a wall, _ the floor, "
        "O a target, X a box, √ a box on a target, P you, and S you on a target. Push every box "
        "onto a target. The commands are Up, Down, Left and Right, and each moves you one cell. "
        "Walking into a box pushes it one cell, unless a wall or another box is behind it. You "
        "cannot pull, so a box can get stuck. A move that is not possible changes nothing."
    )
    legend = LEGEND
    admits_tasks = True
    notation = str.maketrans(" .$*@+", "_OX√PS")

    def __init__(
        self,
        seed: int = 0,
        data_dir: str | Path | None = None,
        size: int = 6,
        boxes: int = 1,
        min_moves: int | None = None,
        max_moves: int | None = None,
        varied: bool = False,
    ) -> None:
        """`test_hard` is two cells wider, with two boxes or more, and the same step limit.

        So its solutions are in the upper half of the same range. If `varied`, `train` and `tuning`
        have both sizes and both numbers of boxes, and `tuning_hard` is like `test_hard`.
        """
        size, boxes = whole_number("size", size, 6, 10), whole_number("boxes", boxes, 1, 3)
        least, most = move_range(min_moves, max_moves, usual=(3 * boxes, 4 + 8 * boxes))
        if type(varied) is not bool:
            raise UserError(f"varied must be true or false, not {varied!r}.")
        usual = Recipe(size, boxes, least, most)
        hard = Recipe(size + 2, max(boxes, 2), (least + most + 1) // 2, most)
        shapes = itertools.product((size, hard.size), sorted({boxes, hard.boxes}))
        self._kinds = [Recipe(*shape, least, most) for shape in shapes] if varied else [usual]
        recipes = {
            "train": self._kinds,
            "tuning": self._kinds,
            "test": [usual],
            "test_hard": [hard],
        }
        super().__init__(recipes | ({"tuning_hard": [hard]} if varied else {}), seed, data_dir)

    def start(self, task: str) -> PuzzleGame:
        return PuzzleGame(self._board(task), LEGEND, push)

    def condense(self, observation: str) -> str:
        """Leaves out the border of walls, which is half of a small board."""
        rows = observation.split("\n")
        while len(rows) > 2 and set(rows[0] + rows[-1]).union(*(r[:1] + r[-1:] for r in rows)) == {
            "#"
        }:
            rows = [row[1:-1] for row in rows[1:-1]]
        return "\n".join(rows)

    def type_of_task(self, task: str) -> str | None:
        """Where levels vary, it begins with their shape, as in `8x8, 2 boxes, 7 moves`."""
        board = self._board(task)
        moves = (
            in_words(distance(board)) if task.startswith(_WRITTEN) else super().type_of_task(task)
        )
        if len(self._kinds) == 1 or not moves:
            return moves
        boxes = board.boxes.bit_count()
        return f"{board.height}x{board.width}, {boxes} box{'es' * (boxes > 1)}, {moves}"

    def describe(self, task: str) -> str:
        """The board without its border."""
        return "\n".join(row[1:-1] for row in LEGEND.draw(self._board(task)).split("\n")[1:-1])

    def admit(self, text: str) -> str:
        """A level must have a shape of `train`, lie in one of its rooms, and be won in time."""
        board = self._written(rows := text.strip().split("\n"))
        sides = rows, zip(*rows, strict=True)
        open_lines = (sum(set(line) != {"#"} for line in lines) for lines in sides)
        if max(open_lines) <= len(rows) - 2:  # Its room's hash would not tell a held-out one.
            raise ValueError("it is a smaller level between walls")
        if not self._generators["train"][0].owns(board):
            raise ValueError("its room is held out")
        if not 0 < (distance(board) or 0) <= self._kinds[0].max_moves:
            raise ValueError("it cannot be won in time")
        return _WRITTEN + "|".join(rows)

    def diagnose(self, lost: Played) -> str:
        board = LEGEND.read(lost.steps[-1].observation)
        for box in each(board.boxes & ~board.goals):
            up, down, left, right = (board.shifted(box, move) & board.obstacles for move in MOVES)
            if (up or down) and (left or right):
                return "box cornered"
        return "out of steps" if distance(board) else "box stuck"

    def _board(self, task: str) -> Board:
        if not task.startswith(_WRITTEN):
            return super()._board(task)
        try:
            return self._written(task.removeprefix(_WRITTEN).split("|"))
        except ValueError as error:
            raise UserError(
                f"The sokoban task {shortened(task, 200)!r} is no level: {error}."
            ) from error

    def _written(self, rows: Sequence[str]) -> Board:
        size = len(rows) + 2
        if size not in (kind.size for kind in self._kinds):
            raise ValueError("no training level has so many rows")
        board = self._read("\n".join(["#" * size, *(f"#{row}#" for row in rows), "#" * size]))
        if board.boxes.bit_count() not in (kind.boxes for kind in self._kinds):
            raise ValueError("no training level has so many boxes")
        return board

    def _check_pieces(self, board: Board) -> None:
        boxes, targets = board.boxes.bit_count(), board.goals.bit_count()
        if not 0 < boxes == targets:
            raise ValueError(f"it has {boxes} boxes for {targets} targets")
