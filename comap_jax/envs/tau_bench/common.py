"""The tools that both domains have."""

import ast
import operator
from collections.abc import Callable

from comap_jax.envs.tau_bench.database import Database, Record, ToolError, require

_MAX_EXPRESSION = 500
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def calculate(db: Database, expression: str) -> str:
    """It has no powers, which could take any time."""
    require(set(expression) <= set("0123456789+-*/(). "), "invalid characters in expression")
    require(len(expression) <= _MAX_EXPRESSION, f"more than {_MAX_EXPRESSION} characters")
    try:
        return str(round(float(_value(ast.parse(expression.strip(), mode="eval").body)), 2))
    except SyntaxError:
        raise ToolError("invalid syntax") from None


def get_user_details(db: Database, user_id: str) -> Record:
    return db.get("users", user_id)


def think(db: Database, thought: str) -> str:
    return ""


def transfer_to_human_agents(db: Database, summary: str) -> str:
    return "Transfer successful"


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left), _value(right))
    raise ToolError("only +, -, * and / are supported")


TOOLS = calculate, get_user_details, think, transfer_to_human_agents
