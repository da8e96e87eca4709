"""Just enough PDDL syntax to read ALFWorld's files."""

import re
from typing import Any

from comap_jax.errors import SURROGATE

Expression = Any
"""A word, or a tuple of expressions."""

MAX_DEPTH = 100


class Unplayable(ValueError):
    """A part of a game file is malformed, or asks for something that is not implemented."""


def require_text(text: str) -> None:
    if half := SURROGATE.search(text):
        raise Unplayable(f"it would show {half[0]!r}, which is half of a character")


def normalise(text: str) -> str:
    """Removes what carries no meaning: comments and case."""
    return (re.sub(r";.*", "", text) if ";" in text else text).lower()


def parse(text: str) -> tuple[Expression, ...]:
    """Returns the top-level expressions of normalised text."""
    stack: list[list[Expression]] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            if len(stack) > MAX_DEPTH:
                raise Unplayable(f"its PDDL is nested more than {MAX_DEPTH} deep")
            stack.append([])
        elif token != ")":
            stack[-1].append(token)
        elif len(stack) > 1:
            finished = tuple(stack.pop())
            stack[-1].append(finished)
        else:
            raise Unplayable("its PDDL closes a parenthesis that it never opened")
    if len(stack) > 1:
        raise Unplayable("its PDDL is cut short")
    return tuple(stack[0])


def unparse(expression: Expression) -> str:
    """Writes an expression on one line, with single spaces."""
    if isinstance(expression, str):
        return expression
    return f"({' '.join(map(unparse, expression))})"
