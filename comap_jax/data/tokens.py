"""Token sequences."""

import itertools
import operator
from collections.abc import Sequence

Tokens = tuple[int, ...]


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """Returns the length of the longest common prefix."""
    differences = itertools.compress(itertools.count(), map(operator.ne, a, b))
    return next(differences, min(len(a), len(b)))
