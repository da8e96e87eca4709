"""A puzzle being played."""

import copy
from collections.abc import Callable
from typing import Self

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.puzzles.board import MOVES, Board, Legend
from comap_jax.envs.puzzles.solver import Solver

Rule = Callable[[Board, str], Board]
"""Returns the position after one of `MOVES`."""


class PuzzleGame(Game):
    """It ends at the goal or in a hole, and then stays as it is. A dead position plays on."""

    def __init__(self, board: Board, legend: Legend, rule: Rule) -> None:
        self._board, self._legend, self._rule = board, legend, rule
        self._solver = Solver(board)
        self.observation = legend.draw(board)

    def step(self, action: str) -> Outcome:
        before = self._board
        if action in MOVES and not is_over(before):
            self._board = self._rule(before, action)
            self.observation = self._legend.draw(self._board)
        won = self._board.won
        return Outcome(self.observation, float(won and not before.won), is_over(self._board), won)

    def fork(self) -> Self:
        return copy.copy(self)

    def admissible_actions(self) -> list[str]:
        """The moves that change the board, or all four if none does."""
        board = self._board
        return sorted([move for move in MOVES if self._rule(board, move) != board] or MOVES)

    def expert_action(self) -> str:
        """The first of `MOVES` on a shortest solution. In a dead position, any move that works."""
        if remaining := self._solver.distance(self._board):
            for move in MOVES:
                if self._solver.distance(self._rule(self._board, move)) == remaining - 1:
                    return move
        return self.admissible_actions()[0]


def is_over(board: Board) -> bool:
    return board.won or bool(board.player & board.obstacles)
