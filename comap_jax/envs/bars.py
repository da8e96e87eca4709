"""Progress bars. On a terminal they move; in a file or a pipe they are a few plain lines."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

import tqdm

from comap_jax.errors import printable

LINE_SECONDS = 30.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}"
Item = TypeVar("Item")


class Bar:
    """A log gets a line at a title's first start and first end, and then one in `LINE_SECONDS`.

    Args:
        title: Names the work.
        total: Its amount, if that is known.
        unit: What is counted.
        note: Returns what else to show.
        printed: When lines were last printed. Bars that share it share that limit.
    """

    def __init__(
        self,
        title: str,
        total: int | None,
        unit: str,
        note: Callable[[], str] = str,
        printed: dict[tuple[str, bool], float] | None = None,
    ) -> None:
        self.total, self.n = total, 0
        self._title, self._unit, self._note = printable(title), unit, note
        self._printed, self._drawn = {} if printed is None else printed, -math.inf
        self._moving: tqdm.tqdm | None = None

    def __enter__(self) -> Self:
        self.update(0)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None or self._moving is not None:
            self.close()

    def over(self, items: Iterable[Item]) -> Iterator[Item]:
        with self:
            for item in items:
                yield item
                self.update(1)

    def update(self, count: float) -> None:
        self.n += int(count)
        now = time.monotonic()
        if sys.stderr.isatty():
            if now - self._drawn >= 1:
                self._draw()
        elif now - self._printed.get((self._title, False), -math.inf) >= LINE_SECONDS:
            self._print(has_ended=False)

    def reset(self) -> None:
        """Pooch calls it at the end of a download, and then adds the total."""
        self.n = 0

    def close(self) -> None:
        if sys.stderr.isatty():
            self._draw().close()
        elif (self._title, True) not in self._printed:
            self._print(has_ended=True)

    @staticmethod
    def write(text: str) -> None:
        """Prints a message above any moving bar."""
        tqdm.tqdm.write(printable(text), file=sys.stderr)

    def _draw(self) -> tqdm.tqdm:
        if self._moving is None:
            layout = _FORMAT if self._note is not str else None
            self._moving = tqdm.tqdm(
                None, self._title, self.total, None, unit=f" {self._unit}", bar_format=layout
            )
        self._moving.n, self._drawn = self.n, time.monotonic()
        self._moving.set_postfix_str(printable(self._note()))
        return self._moving

    def _print(self, has_ended: bool) -> None:
        self._printed[self._title, has_ended] = time.monotonic()
        done = f"{self.n:,} {self._unit}"
        if self.total:
            done = f"{self.n / self.total:.0%} of {self.total:,} {self._unit}"
        line = ", ".join(filter(None, (f"{self._title}: {done}", printable(self._note()))))
        print(line, file=sys.stderr, flush=True)
