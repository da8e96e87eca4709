"""Tasks, and the six groups of test queries."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from comap_jax.envs.toolbench import files, functions
from comap_jax.envs.toolbench.calls import Call
from comap_jax.errors import UserError

GROUPS = {
    "G1_instruction": 163,
    "G1_category": 153,
    "G1_tool": 158,
    "G2_instruction": 106,
    "G2_category": 124,
    "G3_instruction": 61,
}
"""With the number of solvable queries in each."""
_PLACES = "solvable_queries/test_instruction", "test_instruction", "."


@dataclasses.dataclass(frozen=True)
class Task:
    """A user's query, with the functions on offer and any recorded solution."""

    query: str
    functions: tuple[functions.Function, ...]
    relevant: frozenset[str]
    """The names of the functions that it needs. The agent is never told."""
    solution: tuple[Call, ...] = ()
    """A tree's calls on the way to its answer, and that answer."""
    recorded: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """A tree's replies, by command."""

    @property
    def wording(self) -> str:
        """The query, whatever its case, spacing and punctuation."""
        return " ".join(re.findall(r"\w+", self.query.casefold()))


class _Query(msgspec.Struct):
    query_id: int
    query: str
    api_list: list[functions.Api]
    relevant: list[tuple[str, str]] = msgspec.field(name="relevant APIs")


def read_groups(data_dir: Path) -> dict[str, dict[str, Task]]:
    """Returns the tasks of each group that has a file, by ids such as `G1_tool/394`."""
    for place in _PLACES:
        paths = {
            group: path
            for group in GROUPS
            for suffix in reversed(files.SUFFIXES)
            if (path := data_dir / place / f"{group}{suffix}").is_file()
        }
        if paths:
            return {group: _read_group(group, path) for group, path in paths.items()}
    raise UserError(
        f"{data_dir} holds no test queries. Copy the folder solvable_queries into it, from "
        f"github.com/THUNLP-MT/StableToolBench: it has {_PLACES[0]}/G1_instruction.json."
    )


def _read_group(group: str, path: Path) -> dict[str, Task]:
    tasks = {}
    for record in files.read(path, list[_Query]):
        if (task := f"{group}/{record.query_id}") in tasks:
            raise UserError(f"{path} holds the query {record.query_id} twice.")
        offered = tuple(map(functions.from_record, record.api_list))
        relevant = frozenset(functions.function_name(*pair) for pair in record.relevant)
        if absent := relevant - {function.name for function in offered}:
            raise UserError(f"{path}: query {record.query_id} needs {min(absent)}, but lacks it.")
        tasks[task] = Task(record.query, offered, relevant)
    if len(tasks) > GROUPS[group]:
        logging.getLogger(__name__).warning(
            "%s holds %d queries, but only %d of that group are solvable. Is it ToolBench's file?",
            *(path, len(tasks), GROUPS[group]),
        )
    return tasks
