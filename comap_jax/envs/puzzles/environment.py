"""What the environments of Sokoban and FrozenLake have in common."""

import abc
import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from comap_jax.envs.base import Environment, Played
from comap_jax.envs.options import whole_number
from comap_jax.envs.puzzles import files
from comap_jax.envs.puzzles.board import MOVES, Board, Legend
from comap_jax.envs.puzzles.game import is_over
from comap_jax.envs.puzzles.generator import Generator, Level, Recipe, room_key
from comap_jax.envs.puzzles.solver import distance
from comap_jax.envs.starting import Defect
from comap_jax.errors import UserError

_TASKS = {"train": 20_000, "tuning": 500, "tuning_hard": 500, "test": 1000, "test_hard": 1000}
_STEPS_PER_MOVE = 1.25
_MAX_MOVES = 200
_FINGERPRINTED_LEVELS = 3


class Puzzle(Environment):
    """A task id is a split and a number, such as `test/17`. Each file of levels is a split."""

    legend: Legend
    notation: Mapping[int, int]
    """Translates the symbols that are usual in the game's text files into the legend's."""

    def __init__(
        self, recipes: Mapping[str, Sequence[Recipe]], seed: int, data_dir: str | Path | None
    ) -> None:
        """A split's levels follow its recipes in turn."""
        if type(seed) is not int:
            raise UserError(f"The {self.name} seed must be an integer, not {seed!r}.")
        (usual,) = recipes["test"]
        self.max_steps = math.ceil(_STEPS_PER_MOVE * usual.max_moves)
        self.stock_pieces = (*MOVES, *self.legend.symbols)
        self.pieces = "|".join(map(re.escape, self.stock_pieces))
        self._files = files.read_folder(data_dir, self._read, self.notation) if data_dir else {}
        if clash := recipes.keys() & self._files:
            raise UserError(
                f"The split {min(clash)!r} is generated: rename its file in {data_dir}."
            )
        in_files = {room_key(board) for boards in self._files.values() for board in boards}
        self._generators = {
            split: [
                Generator(kind, split, seed, set() if split.startswith("test") else in_files)
                for kind in kinds
            ]
            for split, kinds in recipes.items()
        }
        self._sizes = {split: _TASKS[split] for split in recipes}
        self._sizes |= {split: len(boards) for split, boards in self._files.items()}
        self.splits = tuple(self._sizes)
        self._settings = usual, seed, *recipes["train"][1:]
        self._types: dict[str, str | None] = {}

    @abc.abstractmethod
    def _check_pieces(self, board: Board) -> None:
        """Raises `ValueError` if a level from a file has the wrong number of boxes or goals."""

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return [f"{split}/{number}" for number in range(self._sizes[split])]

    def check(self, split: str) -> None:
        self._require_split(split)
        for generator in self._generators.get(split, ()):
            generator.check()

    def is_rejection(self, observation: str) -> bool:
        """Never: an invalid action leaves the board as it is."""
        return False

    def rejects(self, before: str, action: str, after: str) -> bool:
        return before == after

    def command(self, action: str) -> str:
        move = action.strip(" \t\n.!\"'`").capitalize()
        return move if move in MOVES else " ".join(action.split())

    def facts(self, observation: str) -> frozenset[str]:
        return self.legend.facts(self.condense(observation))

    def echo(self, observation: str, action: str) -> str:
        return observation

    def type_of_task(self, task: str) -> str | None:
        """The length of the shortest solution, such as `7 moves`. None if that is not found."""
        split, number = self._locate(task)
        if split in self._generators:
            return in_words(self._level(split, number).moves)
        if task not in self._types:
            board = self._files[split][number]
            try:
                self._types[task] = in_words(distance(board))
            except Defect:
                self._types[task] = None
        return self._types[task]

    def progress(self, episode: Played) -> float:
        """The share of the shortest solution that is done at the end. A dead position has 0."""
        if episode.reward > 0 or not episode.steps:
            return super().progress(episode)
        start, end = self._board(episode.task_id), self.legend.read(episode.steps[-1].observation)
        try:
            whole, left = map(distance, (start, end))
        except Defect:
            return 0.0
        return max(1 - left / whole, 0.0) if whole and left is not None else 0.0

    def fingerprint(self) -> str:
        """Some drawn levels are part of it, so that a change of the generator shows too."""
        drawn = [self._level("test", n) for n in range(_FINGERPRINTED_LEVELS)]
        contents = repr([self.name, self._settings, drawn, self._files])
        return hashlib.sha256(contents.encode()).hexdigest()[:16]

    def _board(self, task: str) -> Board:
        split, number = self._locate(task)
        if split in self._files:
            return self._files[split][number]
        return self._level(split, number).board

    def _level(self, split: str, number: int) -> Level:
        number, turn = divmod(number, len(generators := self._generators[split]))
        return generators[turn].level(number)

    def _locate(self, task: str) -> tuple[str, int]:
        match = re.fullmatch(r"(.+)/(0|[1-9][0-9]{0,8})", task)
        if not match or int(match[2]) >= self._sizes.get(match[1], 0):
            raise UserError(
                f"Unknown {self.name} task {task!r}. An id is a split and a number from 0, "
                f"such as 'test/0' to 'test/{_TASKS['test'] - 1}'."
            )
        return match[1], int(match[2])

    def _read(self, grid: str) -> Board:
        board = self.legend.read(grid)
        if board.player.bit_count() != 1:
            raise ValueError(f"it has {board.player.bit_count()} players")
        if is_over(board):
            raise ValueError("it is over before the first move")
        self._check_pieces(board)
        return board


def move_range(least: int | None, most: int | None, usual: tuple[int, int]) -> tuple[int, int]:
    """Checks the options `min_moves` and `max_moves`. One that is not given is the usual one."""
    least = whole_number("min_moves", usual[0] if least is None else least, 1, _MAX_MOVES)
    return least, whole_number("max_moves", usual[1] if most is None else most, least, _MAX_MOVES)


def in_words(moves: int | None) -> str:
    return "unsolvable" if moves is None else f"{moves} move{'s' * (moves != 1)}"
