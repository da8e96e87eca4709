"""InterCode-SQL's tasks and splits."""

import functools
import hashlib
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec

from comap_jax.envs import files
from comap_jax.envs.base import Environment
from comap_jax.envs.facts import REJECTED
from comap_jax.envs.intercode_sql import database, dump
from comap_jax.envs.intercode_sql.game import ERROR, SUBMIT, SqlGame
from comap_jax.errors import UserError, unknown

_SCHEMES = "held_out", "upstream"
_TUNING_ONE_IN, _TEST_ONE_IN = 6, 4
_WHERE = (
    "intercode_sql needs env.data_dir: a folder with ic_spider_dev.json and ic_spider_dbs.sql. "
    "They are in data/sql/spider of https://github.com/princeton-nlp/intercode."
)


class _Question(msgspec.Struct):
    db: str
    query: str
    gold: str
    hardness: str | None = None


class _SpiderQuestion(msgspec.Struct):
    db_id: str
    question: str
    query: str


class _Task(NamedTuple):
    question: _Question
    path: Path


class InterCodeSql(Environment):
    """A task id is a place in InterCode's file, such as `dev/17`, or in Spider's: `spider/17`.

    Args:
        data_dir: InterCode's two files, and perhaps Spider's `train_spider.json` and `database`.
        scheme: `upstream` tests on every `dev` task even if that leaves none to train on.
        timeout: Seconds that a statement may take.
    """

    name = "intercode_sql"
    splits = "train", "tuning", "test"
    max_steps = 10
    success_means = "the submitted rows were the gold query's, in its order"
    instruction = (
        "Answer the question from a SQLite database, which you can only read. Send one statement "
        "at a time, on one line. SHOW TABLES and DESCRIBE <table> show the schema. Once the last "
        "result holds exactly the rows and columns that answer the question, send: submit"
    )

    def __init__(
        self, data_dir: str | Path | None = None, scheme: str = "held_out", timeout: float = 5.0
    ) -> None:
        if scheme not in _SCHEMES:
            raise unknown("intercode_sql scheme", scheme, _SCHEMES)
        folder, self._worker = (
            Path(data_dir or "").expanduser().absolute(),
            database.Worker(timeout),
        )
        found = [files.find(folder, f"ic_spider_{name}") for name in ("dev.json", "dbs.sql")]
        if not (data_dir and found[0] and found[1]):
            raise UserError(_WHERE)
        self._converted = tempfile.TemporaryDirectory()
        paths = dump.convert(found[1], Path(self._converted.name))
        self._dump_digest = hashlib.sha256(files.read_text(found[1]).encode()).hexdigest()
        questions = files.read_json(found[0], list[_Question])
        if absent := {question.db.lower() for question in questions} - paths.keys():
            raise UserError(f"{found[1]} lacks the database {min(absent)}.")
        dev = {f"dev/{n}": _Task(q, paths[q.db.lower()]) for n, q in enumerate(questions)}
        spider = _spider_tasks(folder)
        test, rest = (dev, spider) if spider or scheme == "upstream" else _part(dev, _TEST_ONE_IN)
        tuning, train = _part(rest, _TUNING_ONE_IN)
        self._splits, self._tasks = {"train": train, "tuning": tuning, "test": test}, dev | spider

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(self._splits[split])

    def start(self, task: str) -> SqlGame:
        if task not in self._tasks:
            raise UserError(f"Unknown intercode_sql task {task!r}. An id looks like 'dev/17'.")
        question, path = self._tasks[task]
        query = functools.partial(self._worker.query, path)
        return SqlGame(question.query, self.command(question.gold), query)

    def is_rejection(self, observation: str) -> bool:
        return observation.startswith(ERROR)

    def rejects(self, before: str, action: str, after: str) -> bool:
        """`submit` repeats the last observation, even an error."""
        return action != SUBMIT and self.is_rejection(after)

    def command(self, action: str) -> str:
        """Spaces within a statement may be part of a string, so they stay."""
        statement = action.strip().rstrip("; \t\r\n").strip()
        return SUBMIT if statement.lower().rstrip(".") == SUBMIT else statement

    def facts(self, observation: str) -> frozenset[str]:
        """Each row is one."""
        if self.is_rejection(observation):
            return REJECTED
        rows = observation.split("), (") if observation.startswith("[") else ()
        return frozenset(row.strip("[](),") or "no rows" for row in rows)

    def echo(self, observation: str, action: str) -> str:
        return observation if action == SUBMIT else "[]"

    def type_of_task(self, task: str) -> str | None:
        return self._tasks[task].question.hardness

    def fingerprint(self) -> str:
        contents = [self._dump_digest, *(task.question for task in self._tasks.values())]
        return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]

    def close(self) -> None:
        self._worker.close()
        self._converted.cleanup()


def _spider_tasks(folder: Path) -> dict[str, _Task]:
    tasks = {}
    listed = files.find(folder, "train_spider.json")
    for n, each in enumerate(files.read_json(listed, list[_SpiderQuestion]) if listed else ()):
        path = folder / "database" / each.db_id / f"{each.db_id}.sqlite"
        if not (each.db_id.isidentifier() and path.is_file()):
            raise UserError(f"{listed} needs {path}, from https://yale-lily.github.io/spider.")
        tasks[f"spider/{n}"] = _Task(_Question(each.db_id, each.question, each.query), path)
    return tasks


def _part(tasks: dict[str, _Task], one_in: int) -> tuple[dict[str, _Task], dict[str, _Task]]:
    """Returns the tasks of every so-manyth database by name, and the others."""
    held = sorted({task.question.db for task in tasks.values()})[::one_in]
    chosen = {name: task for name, task in tasks.items() if task.question.db in held}
    return chosen, {name: task for name, task in tasks.items() if name not in chosen}
