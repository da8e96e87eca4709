"""A position of either game, and its text."""

import enum
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MOVES = "Up", "Down", "Left", "Right"


class Cell(enum.IntFlag):
    """What a cell holds, in the order of `Board`'s sets."""

    EMPTY = 0
    OBSTACLE = 1
    GOAL = 2
    BOX = 4
    PLAYER = 8


class Board(NamedTuple):
    """Each set of cells is a bitboard: a cell is the bit `row * (width + 1) + column`.

    The spare bit after each row keeps a move from wrapping around to the next.
    """

    height: int
    width: int
    obstacles: int
    """Walls, or holes."""
    goals: int
    boxes: int = 0
    player: int = 0

    @property
    def cells(self) -> int:
        stride = self.width + 1
        first_column = (2 ** (stride * self.height) - 1) // (2**stride - 1)
        return first_column * (2**self.width - 1)

    @property
    def floor(self) -> int:
        return self.cells & ~self.obstacles

    @property
    def won(self) -> bool:
        """Whether the boxes are on the goals, or the player is where there are no boxes."""
        return (self.boxes or self.player) == self.goals

    def shifted(self, cells: int, move: str) -> int:
        distance = self.width + 1 if move in ("Up", "Down") else 1
        return cells >> distance if move in ("Up", "Left") else cells << distance


def each(cells: int) -> Iterator[int]:
    """Yields the cells of a bitboard, each as a bitboard of its own."""
    while cells:
        yield (lowest := cells & -cells)
        cells ^= lowest


class Legend:
    """A game's symbols. `names` says what its obstacles and its goals are called."""

    def __init__(self, symbols: Mapping[str, Cell], names: tuple[str, str]) -> None:
        self.symbols = "".join(symbols)
        self._symbol = {int(cell): symbol for symbol, cell in symbols.items()}
        self._sets = {s: [kind.bit_length() - 1 for kind in cell] for s, cell in symbols.items()}
        self._names = *names, "box", "player"

    def draw(self, board: Board) -> str:
        stride = board.width + 1
        cells = [0] * (stride * board.height)
        for index, members in enumerate(board[2:]):
            for cell in each(members):
                cells[cell.bit_length() - 1] |= 1 << index
        text = "".join(map(self._symbol.__getitem__, cells))
        return "\n".join(text[at : at + board.width] for at in range(0, len(text), stride))

    def read(self, text: str) -> Board:
        """Raises `ValueError` unless the text is a rectangle of symbols."""
        rows = text.split("\n")
        if strange := set("".join(rows)) - set(self.symbols):
            raise ValueError(f"{min(strange)!r} is none of the symbols {self.symbols}")
        if len(set(map(len, rows))) > 1:
            raise ValueError("its rows differ in length")
        sets = [0] * len(self._names)
        for at, symbol in enumerate(text):
            for index in self._sets.get(symbol, ()):
                sets[index] |= 1 << at
        return Board(len(rows), len(rows[0]), *sets)

    def facts(self, text: str) -> frozenset[str]:
        """Places each thing by row and column, from 1. A line with other text in it states none."""
        lines = ("".join(line.split()) for line in text.splitlines())
        rows = (line if not line.strip(self.symbols) else "" for line in lines)
        return frozenset(
            f"{self._names[index]} at {row},{column}"
            for row, line in enumerate(itertools.dropwhile(lambda line: not line, rows), 1)
            for column, symbol in enumerate(line, 1)
            for index in self._sets[symbol]
        )
