"""Checks of the values in `env.options`, which may be any JSON."""

import math
from typing import Any

from comap_jax.errors import UserError


def whole_number(option: str, value: object, least: int = 0, most: int = 2**31 - 1) -> int:
    if type(value) is not int or not least <= value <= most:
        raise UserError(
            f"The option {option} must be a whole number from {least} to {most}, not {value!r}."
        )
    return value


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise UserError(f"The option {option} must be true or false, not {value!r}.")
    return value


def number(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise UserError(f"The option {option} must be a number, not {value!r}.")
    return value


def text(option: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise UserError(f"The option {option} must be text, not {value!r}.")
    return value


def mapping(option: str, value: object) -> dict[str, Any]:
    """An option that is left out is empty."""
    if not isinstance(value, dict | None):
        raise UserError(f"The option {option} must be a JSON object, not {value!r}.")
    return value or {}
