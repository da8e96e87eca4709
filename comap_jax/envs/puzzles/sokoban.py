"""The `sokoban` environment."""

from pathlib import Path

from comap_jax.envs.options import whole_number
from comap_jax.envs.puzzles.board import Board, Cell, Legend
from comap_jax.envs.puzzles.environment import Puzzle, move_range
from comap_jax.envs.puzzles.game import PuzzleGame
from comap_jax.envs.puzzles.generator import Recipe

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
    notation = str.maketrans(" .$*@+", "_OX√PS")

    def __init__(
        self,
        seed: int = 0,
        data_dir: str | Path | None = None,
        size: int = 6,
        boxes: int = 1,
        min_moves: int | None = None,
        max_moves: int | None = None,
    ) -> None:
        """`test_hard` is two cells wider, with two boxes or more, and the same step limit.

        So its solutions are in the upper half of the same range.
        """
        size, boxes = whole_number("size", size, 6, 10), whole_number("boxes", boxes, 1, 3)
        least, most = move_range(min_moves, max_moves, usual=(3 * boxes, 4 + 8 * boxes))
        hard = Recipe(size + 2, max(boxes, 2), (least + most + 1) // 2, most)
        super().__init__(Recipe(size, boxes, least, most), seed, data_dir, hard)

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

    def _check_pieces(self, board: Board) -> None:
        boxes, targets = board.boxes.bit_count(), board.goals.bit_count()
        if not 0 < boxes == targets:
            raise ValueError(f"it has {boxes} boxes for {targets} targets")
