"""Checks that two sides computed the same thing."""

import math
from collections.abc import Iterator
from typing import Any

# Rounding can flip a near tie between two tokens, and the rest of that reply with it.
SAME_REPLIES = 0.95
RELATIVE_ERROR = {"float32": 1e-3, "bfloat16": 5e-2}


def compare(ours: Any, theirs: Any, dtype: str) -> dict[str, Any]:
    """Takes figures by role, or nested lists of replies. In bfloat16 replies are only counted."""
    if isinstance(ours, dict):
        errors = [
            abs(x / theirs[role][name] - 1) for role in ours for name, x in ours[role].items()
        ]
        worst = max(errors) if all(map(math.isfinite, errors)) else math.inf
        return {"agree": worst <= RELATIVE_ERROR[dtype], "relative_error": worst}
    same = [a == b for a, b in zip(_replies(ours), _replies(theirs), strict=True)]
    agree = sum(same) >= SAME_REPLIES * len(same) if dtype == "float32" else None
    return {"agree": agree, "same_replies": sum(same), "replies": len(same)}


def _replies(nested: list[Any]) -> Iterator[list[int]]:
    if isinstance(nested[0], int):
        yield nested
    else:
        for part in nested:
            yield from _replies(part)
