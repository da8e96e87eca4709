"""GEM and TextArena draw from the process's random generators, so each game gets its own."""

import contextlib
import random
import threading
from collections.abc import Iterator

import numpy as np

_ONE_GAME_AT_A_TIME = threading.RLock()


class RandomState:
    """One game's state of `random` and of NumPy's global generator."""

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy = np.random.RandomState(seed).get_state()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with _ONE_GAME_AT_A_TIME:
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = python, numpy
