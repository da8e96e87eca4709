"""ToolBench's solution trees, as training tasks that share no query with the test groups."""

import collections
import logging
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from comap_jax.envs.toolbench import calls, files, functions, text
from comap_jax.envs.toolbench.calls import Call
from comap_jax.envs.toolbench.catalogue import Catalogue
from comap_jax.envs.toolbench.functions import Function
from comap_jax.envs.toolbench.queries import Task
from comap_jax.errors import UserError

_PLACES = "G[123]_answer", "*/G[123]_answer", "*/answer/G[123]_answer"
_MOST_TUNING_QUERIES = 200
_UNSEEN = "G1_tool", "G1_category", "G2_category"  # These groups are meant to test new tools.
_ANSWERED = 3  # The status of a Finish that gave an answer.

_Path = tuple[tuple[Call, "_Node"], ...]


class _Node(msgspec.Struct):
    node_type: str
    description: str | None = None
    observation: str = ""
    observation_code: int | None = None
    children: list["_Node"] = []


class _Tree(msgspec.Struct):
    tree: _Node


class _Parameters(msgspec.Struct):
    type: str = "object"
    properties: dict[str, dict[str, Any]] = {}
    required: list[str] = []
    optional: list[str] = []


class _Schema(msgspec.Struct):
    name: str
    description: str = ""
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)


class _Generation(msgspec.Struct):
    query: str
    function: list[dict[str, Any]]


class _File(msgspec.Struct):
    tree: _Tree
    answer_generation: _Generation


def find(data_dir: Path) -> dict[str, Path]:
    """Returns the trees' files, by ids such as `G1_answer/10`."""
    found: dict[str, Path] = {}
    for folder in sorted(folder for place in _PLACES for folder in data_dir.glob(place)):
        for path in sorted(folder.glob("[0-9]*")):
            if path.name.endswith(files.SUFFIXES):
                task = f"{folder.name}/{path.name.partition('_')[0].partition('.')[0]}"
                if found.setdefault(task, path) != path:
                    raise UserError(f"{found[task]} and {path} are both {task}. Keep one.")
    return found


def read_splits(
    paths: Mapping[str, Path],
    tests: Mapping[str, Task],
    catalogue: Catalogue,
    most: int,
    holds_out_tools: bool,
) -> dict[str, dict[str, Task]]:
    """Returns `train` and `tuning`, from at most `most` trees, and says what was left out."""
    test_ids, test_wordings = set(map(_number, tests)), {task.wording for task in tests.values()}
    unseen = {f.tool for name, t in tests.items() if name.startswith(_UNSEEN) for f in t.functions}
    left_out = collections.Counter[str]()
    tasks = {}
    for position, name in enumerate(sorted(paths, key=_shuffled)):
        if position >= most:
            left_out["are beyond max_trees"] += 1
        elif not (task := read(paths[name], catalogue)):
            left_out["have no answer that rests on a call"] += 1
        elif _number(name) in test_ids or task.wording in test_wordings:
            left_out["are test queries"] += 1
        elif holds_out_tools and any(function.tool in unseen for function in task.functions):
            left_out["offer a tool that a test group holds out"] += 1
        else:
            tasks[name] = task
    if left_out:
        reasons = ", ".join(f"{count} {reason}" for reason, count in sorted(left_out.items()))
        log = logging.getLogger(__name__)
        log.warning("%d solution trees are used. Of the others, %s.", len(tasks), reasons)

    wordings = sorted({task.wording for task in tasks.values()}, key=_shuffled)
    held_out = set(wordings[: min(math.ceil((len(wordings) - 1) / 5), _MOST_TUNING_QUERIES)])
    splits: dict[str, dict[str, Task]] = {"train": {}, "tuning": {}}
    for name, task in sorted(tasks.items()):
        splits["tuning" if task.wording in held_out else "train"][name] = task
    return splits


def read(path: Path, catalogue: Catalogue) -> Task | None:
    """Returns None unless a branch makes a valid call and ends in an answer.

    The solution is that branch, less its repeated and its rejected calls.
    """
    file = files.read(path, _File)
    schemas = [_schema(path, listed) for listed in file.answer_generation.function]
    offered = tuple(catalogue.function(s) for s in schemas if s["name"] != calls.FINISH)
    branches = list(_branches(file.tree.tree))
    best = next((b for b in branches if b[-1][1].observation_code == _ANSWERED), None)
    if not best or not calls.final_answer(best[-1][0]):
        return None

    taken = list(_accepted(offered, best))
    relevant = frozenset(call.name for function, call, _ in taken if function.is_valid(call))
    if not relevant:
        return None
    solution = (*{str(call): call for _, call, _ in taken}.values(), best[-1][0])
    # Where a call had several replies, the one that the answer rests on is kept.
    everything = [*_accepted(offered, tuple(branch[-1] for branch in branches)), *taken]
    recorded = {str(call): reply for _, call, reply in everything}
    return Task(file.answer_generation.query, offered, relevant, solution, recorded)


def _accepted(offered: Sequence[Function], steps: _Path) -> Iterator[tuple[Function, Call, str]]:
    """Yields the calls that reached a function, under its whole name, with their replies."""
    for call, node in steps:
        function = functions.find(offered, call.name)
        if function and call.arguments is not None and not text.is_rejection(node.observation):
            yield function, Call(function.name, call.arguments), calls.printable(node.observation)


def _branches(node: _Node, above: _Path = ()) -> Iterator[_Path]:
    """Yields the way to each call. A call is an `Action` node and the `Action Input` below it."""
    for child in node.children:
        way = above
        if (node.node_type, child.node_type) == ("Action", "Action Input"):
            way += ((calls.parse(f"{node.description} {child.description}"), child),)
            yield way
        yield from _branches(child, way)


def _schema(path: Path, listed: dict[str, Any]) -> dict[str, Any]:
    """Newer runners wrap each schema, and start its lists with an empty name."""
    try:
        schema = msgspec.convert(listed.get("function", listed), _Schema)
    except msgspec.ValidationError as error:
        raise UserError(f"Cannot read a function in {path}: {error}") from error
    for names in schema.parameters.required, schema.parameters.optional:
        names[:] = filter(None, names)
    return msgspec.to_builtins(schema)


def _number(task: str) -> tuple[str, str]:
    """G1, G2 and G3 each number their own queries."""
    return task[:2], task.partition("/")[2]


def _shuffled(name: str) -> tuple[int, str]:
    return zlib.crc32(name.encode()), name
