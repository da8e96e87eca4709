"""Checks of the values in `env.options`, which may be any JSON."""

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
