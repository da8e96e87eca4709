"""A domain's files: a checkout of the benchmark, whose Python is parsed and never run, or JSON."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from comap_jax.envs import files
from comap_jax.envs.tau_bench import airline, retail
from comap_jax.envs.tau_bench.database import Record, Tables, Tool
from comap_jax.errors import UserError, unknown

T = TypeVar("T")
_DOMAINS = {"retail": (retail.TABLES, retail.TOOLS), "airline": (airline.TABLES, airline.TOOLS)}
_SPLITS = {"retail": ("train", "dev", "test"), "airline": ("test",)}
_WHERE = "tau_bench needs env.data_dir: a checkout of https://github.com/sierra-research/tau-bench."


class Action(msgspec.Struct):
    """A call of a tool."""

    name: str
    kwargs: Record


class Task(msgspec.Struct):
    """What only the customer knows, the calls that fulfil it, and what the agent must say."""

    user_id: str
    instruction: str
    actions: list[Action]
    outputs: list[str]


class Domain(NamedTuple):
    """All that its games share."""

    policy: str
    schemas: list[Record]
    tools: Mapping[str, Tool]
    tables: Tables
    tasks: dict[str, list[Task]]


def read_domain(name: str, data_dir: str | Path | None) -> Domain:
    if name not in _DOMAINS:
        raise unknown("tau_bench domain (env.game)", name, _DOMAINS)
    root, (tables, functions) = Path(data_dir or "").expanduser(), _DOMAINS[name]
    tools: dict[str, Tool] = {tool.__name__: tool for tool in functions}
    if data_dir and (folder := root / "tau_bench" / "envs" / name).is_dir():
        data = folder / "data"
        schemas = [_literal(folder / "tools" / f"{tool}.py", Record) for tool in sorted(tools)]
        tasks = {s: _literal(folder / f"tasks_{s}.py", list[Task]) for s in _SPLITS[name]}
    elif data_dir and (folder := root / name).is_dir():
        data, schemas = folder, files.read_json(folder / "tools.json", list[Record])
        tasks = {s: files.read_lines(folder / f"{s}.jsonl", Task) for s in _SPLITS[name]}
    else:
        raise UserError(_WHERE)
    records = {
        table: files.read_json(data / f"{table}.json", dict[str, Record]) for table in tables
    }
    return Domain(files.read_text(folder / "wiki.md"), schemas, tools, records, tasks)


def airline_training_tasks(domain: Domain) -> list[Task]:
    """The airline has only test tasks. These ask to cancel, for customers that no test task has.

    Its policy allows that in business class. It forbids it for an older booking in another cabin,
    with no insurance and no cancelled flight.
    """
    tasks, tested = [], {task.user_id for task in domain.tasks["test"]}
    for key, booking in domain.tables["reservations"].items():
        flights, user = domain.tables["flights"], booking["user_id"]
        days = (flights[leg["flight_number"]]["dates"][leg["date"]] for leg in booking["flights"])
        if user in tested or any(day["status"] != "available" for day in days):
            continue
        wish = (
            f"Your user id is {user}. Your plans have changed, so you want to cancel reservation "
            f"{key}. If that is not allowed, you keep it as it is."
        )
        if booking["cabin"] == "business":
            cancel = Action("cancel_reservation", {"reservation_id": key})
            tasks.append(Task(user, wish, [cancel], []))
        elif booking["insurance"] == "no" and booking["created_at"] < "2024-05-14":
            tasks.append(Task(user, wish, [], []))
    return tasks


def _literal(path: Path, kind: type[T]) -> T:
    """Reads the list that a module ends by assigning, or what its last function returns."""
    try:
        statement = ast.parse(files.read_text(path)).body[-1]
        while isinstance(statement, ast.ClassDef | ast.FunctionDef):
            statement = statement.body[-1]
        return msgspec.convert(_plain(statement.value), kind)  # type: ignore[attr-defined]
    except (SyntaxError, ValueError, LookupError, AttributeError, msgspec.DecodeError) as error:
        raise UserError(f"{path} is not as in tau-bench's commit 59a200c6: {error}") from error


def _plain(node: ast.expr) -> Any:
    """A call such as `Task(user_id=...)` becomes a dict."""
    match node:
        case ast.Call(keywords=keywords):
            return {keyword.arg: _plain(keyword.value) for keyword in keywords}
        case ast.List(items):
            return list(map(_plain, items))
    return ast.literal_eval(node)
