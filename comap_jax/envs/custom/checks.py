"""Checks what a user's code returned, and says plainly what is wrong with it."""

import contextlib
import json
import math
import numbers
import reprlib
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from comap_jax.envs.base import Outcome
from comap_jax.errors import SURROGATE, UserError

MAX_CHARACTERS = 2**22


def expect(valid: bool, what: str, wanted: str, value: Any) -> None:
    if not valid:
        raise UserError(f"{what} must be {wanted}, not {reprlib.repr(value)}.")


def text(what: str, value: Any) -> str:
    expect(isinstance(value, str), what, "a string", value)
    if len(value) > MAX_CHARACTERS:
        raise UserError(f"{what} has {len(value):,} characters. The limit is {MAX_CHARACTERS:,}.")
    expect(not SURROGATE.search(value), what, "Unicode text, with no lone surrogate", value)
    return value


def share(what: str, value: Any) -> float:
    valid = isinstance(value, numbers.Real) and 0 <= float(value) <= 1
    expect(valid, what, "a number from 0 to 1", value)
    return float(value)


def names(what: str, value: Any) -> list[str]:
    """A set will not do, since its order changes from run to run."""
    valid = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    expect(valid and len(set(value)) == len(value), what, "a list of different strings", value)
    return list(value)


def strings(what: str, value: Any) -> set[str]:
    valid = isinstance(value, list | tuple | Set) and all(isinstance(s, str) for s in value)
    expect(valid, what, "a list of strings, or a set", value)
    return set(value)


def outcome(call: str, result: Any) -> Outcome:
    """Takes an `Outcome`, or a tuple of its fields. A truncated game is done."""
    if isinstance(result, Outcome):
        result = result.observation, result.reward, result.done, result.success, result.truncated
    valid = isinstance(result, tuple) and len(result) in (4, 5)
    valid = valid and not isinstance(result[4:] and result[4], Mapping)  # That is Gymnasium's.
    expect(valid, f"{call}: the result", "(observation, reward, done, success)", result)
    observation, reward, done, success, truncated = [*result, False][:5]
    valid = isinstance(reward, numbers.Real) and math.isfinite(reward)
    expect(valid, f"{call}: reward", "a finite number", reward)
    for field, flag in ("done", done), ("success", success), ("truncated", truncated):
        valid = isinstance(flag, int | np.bool_) and flag in (0, 1)
        expect(valid, f"{call}: {field}", "True or False", flag)
    observation = text(f"{call}: observation", observation)
    return Outcome(
        observation, float(reward), bool(done or truncated), bool(success), bool(truncated)
    )


def counts(what: str, value: Any) -> dict[str, int]:
    valid = isinstance(value, Mapping) and all(
        isinstance(name, str) and isinstance(count, numbers.Integral)
        for name, count in value.items()
    )
    expect(valid, what, "a dict of whole numbers by name", value)
    return {name: int(count) for name, count in value.items()}


def figures(what: str, value: Any) -> dict[str, Any]:
    """NumPy's numbers and arrays become plain ones, and what is not finite becomes None."""
    plain = None
    if isinstance(value, Mapping):
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            written = json.dumps(dict(value), default=lambda array: array.tolist())
            plain = json.loads(written, parse_constant=lambda _: None)
    expect(plain is not None, what, "a dict that JSON can hold", value)
    return plain or {}
