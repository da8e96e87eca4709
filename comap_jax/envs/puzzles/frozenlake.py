"""The `frozenlake` environment."""

import functools
import hashlib
from pathlib import Path
from typing import Self

import numpy as np

from comap_jax.envs.base import Outcome
from comap_jax.envs.options import whole_number
from comap_jax.envs.puzzles.board import MOVES, Board, Cell, Legend, each
from comap_jax.envs.puzzles.environment import Puzzle, move_range
from comap_jax.envs.puzzles.game import PuzzleGame, is_over
from comap_jax.envs.puzzles.generator import Recipe
from comap_jax.errors import UserError

LEGEND = Legend(
    {
        "O": Cell.OBSTACLE,
        "_": Cell.EMPTY,
        "G": Cell.GOAL,
        "P": Cell.PLAYER,
        "X": Cell.PLAYER | Cell.OBSTACLE,
        "√": Cell.PLAYER | Cell.GOAL,
    },
    names=("hole", "goal"),
)
SLIPS = {move: (move, *(MOVES[2:] if move in MOVES[:2] else MOVES[:2])) for move in MOVES}
"""Where a move may go on slippery ice, each as likely as the others: as meant, or to a side."""

DISCOUNT = 0.99
_TOLERANCE = 1e-10
_SLIPPERY_STEPS = 10  # Times as many as on firm ice: Gymnasium's 100, on the usual lake.


def walk(board: Board, move: str) -> Board:
    return board._replace(player=board.shifted(board.player, move) & board.cells or board.player)


@functools.lru_cache(2**10)
def best_moves(lake: Board) -> dict[int, str]:
    """Returns the move with the highest discounted return from each cell, by value iteration."""
    boards = [lake._replace(player=cell) for cell in each(lake.cells)]
    index = {board: i for i, board in enumerate(boards)}
    following = np.array([[[index[walk(b, s)] for s in SLIPS[m]] for m in MOVES] for b in boards])
    final, won = np.array([(is_over(board), board.won) for board in boards]).T
    values, change = won.astype(float), 1.0
    while change > _TOLERANCE:
        returns = values[following].mean(axis=2)  # [cells, moves]
        updated = np.where(final, won, DISCOUNT * returns.max(axis=1))
        values, change = updated, (updated - values).max()
    return {b.player: MOVES[best] for b, best in zip(boards, returns.argmax(axis=1), strict=True)}


class SlipperyGame(PuzzleGame):
    """Each slip is a hash of `key` and the moves so far. A fork goes on with a key of its own."""

    def __init__(self, board: Board, key: str) -> None:
        super().__init__(board, LEGEND, walk)
        self._key, self._forks = key, 0

    def step(self, action: str) -> Outcome:
        if action in SLIPS:
            self._key, self._forks = hashlib.sha256(f"{self._key}/{action}".encode()).hexdigest(), 0
            action = SLIPS[action][int(self._key, 16) % 3]
        return super().step(action)

    def fork(self) -> Self:
        self._forks += 1
        twin = super().fork()
        twin._key, twin._forks = f"{self._key}/fork {self._forks}", 0
        return twin

    def admissible_actions(self) -> list[str]:
        return sorted(MOVES)

    def expert_action(self) -> str:
        return best_moves(self._board._replace(player=0))[self._board.player]


class FrozenLake(Puzzle):
    """A grid puzzle: cross the ice, which may be slippery, to the goal and avoid the holes."""

    name = "frozenlake"
    instruction = (
        "You are crossing a frozen lake, and see it after each move. P is you, _ is ice, O a hole "
        "and G the goal. Reach the goal. Falling into a hole loses the game. At the end, √ is you "
        "at the goal and X you in a hole. The commands are Up, Down, Left and Right, and each "
        "moves you one cell. A move off the edge changes nothing."
    )
    legend = LEGEND
    notation = str.maketrans("SFH", "P_O")

    def __init__(
        self,
        seed: int = 0,
        data_dir: str | Path | None = None,
        size: int = 4,
        slippery: bool = False,
        min_moves: int | None = None,
        max_moves: int | None = None,
    ) -> None:
        size = whole_number("size", size, 4, 16)
        if type(slippery) is not bool:
            raise UserError(f"The option slippery must be true or false, not {slippery!r}.")
        moves = move_range(min_moves, max_moves, usual=(2, 2 * size))
        recipes = dict.fromkeys(("train", "tuning", "test"), (Recipe(size, 0, *moves),))
        super().__init__(recipes, seed, data_dir)
        self._seed, self._slippery = seed, slippery
        if slippery:
            self.max_steps *= _SLIPPERY_STEPS
            self.instruction += (
                " The ice is slippery: a move goes as meant one time in three, and else to either"
                " side of that."
            )

    def start(self, task: str) -> PuzzleGame:
        if self._slippery:
            return SlipperyGame(self._board(task), key=f"{self._seed}/{task}")
        return PuzzleGame(self._board(task), LEGEND, walk)

    def rejects(self, before: str, action: str, after: str) -> bool:
        """On slippery ice, any move may change nothing, and the best one often does."""
        return action not in MOVES if self._slippery else before == after

    def fingerprint(self) -> str:
        return super().fingerprint() + "-slippery" * self._slippery

    def _check_pieces(self, board: Board) -> None:
        if board.goals.bit_count() != 1:
            raise ValueError(f"it has {board.goals.bit_count()} goals")
