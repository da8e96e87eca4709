"""The `toolbench` environment: its tasks, the sources of its replies, and its figures."""

import collections
import json
import logging
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from comap_jax import storage
from comap_jax.envs.base import Environment, Game, Played
from comap_jax.envs.toolbench import answers, calls, files, judge, queries, replies, text, trees
from comap_jax.envs.toolbench.cache import Cache
from comap_jax.envs.toolbench.catalogue import Catalogue
from comap_jax.envs.toolbench.game import ToolGame
from comap_jax.envs.toolbench.queries import GROUPS, Task
from comap_jax.envs.toolbench.servers import TEMPERATURES, VirtualServer
from comap_jax.errors import UserError, unknown
from comap_jax.openai_client import ChatServer, request_options

LABELS_VERSION = 1
_LISTED_TOOLS = 10
_CHAT_RETRIES = 5
_SERVER_RETRIES = 2  # Fewer, since the simulator waits behind it.
_TEMPERATURES = {"simulator": TEMPERATURES[0], "judge": judge.TEMPERATURE}
_SCHEMES = "disjoint", "upstream"
_log = logging.getLogger(__name__)


class ToolBench(Environment):
    """A task id is a test query, such as `G1_tool/394`, or a tree, such as `G1_answer/10`."""

    name = "toolbench"
    splits = ("train", "tuning", *GROUPS)
    max_steps = 16  # The official limit is 50 nodes, of which a turn takes up to three.
    instruction = text.INSTRUCTION
    pieces = text.PIECES
    success_means = (
        "an answer was given after a valid call of every relevant API (a proxy, not SoPR)"
    )

    def __init__(
        self,
        data_dir: str | Path | None = None,
        cache_dir: str | Path | None = None,
        url: str | None = None,
        simulator_url: str | None = None,
        simulator_model: str | None = None,
        judge_url: str | None = None,
        judge_model: str | None = None,
        workers: int = 8,
        timeout: float = 120.0,
        retries: int | None = None,
        judge_repeats: int = 3,
        max_trees: int = 10_000,
        tools_dir: str | Path | None = None,
        replies_dir: str | Path | None = None,
        simulator_options: str | None = None,
        judge_options: str | None = None,
        scheme: str = "disjoint",
    ) -> None:
        if scheme not in _SCHEMES:
            raise unknown("StableToolBench scheme", scheme, _SCHEMES)
        self._holds_out_tools = scheme == "disjoint"
        asked = (_SERVER_RETRIES, _CHAT_RETRIES) if retries is None else (retries, retries)
        server_retries, retries = asked
        _require_whole(0, retries=retries)
        _require_whole(1, workers=workers, judge_repeats=judge_repeats, max_trees=max_trees)
        if not data_dir:
            raise UserError("Set env.data_dir to the folder that holds solvable_queries.")
        self._root, self._max_trees = files.folder(data_dir, "env.data_dir"), max_trees
        self._groups = queries.read_groups(self._root)
        self._tests = {name: t for group in self._groups.values() for name, t in group.items()}
        self._trees: dict[str, dict[str, Task]] | None = None
        self._lock = threading.Lock()

        cache = Cache(files.folder(cache_dir, "env.cache_dir") if cache_dir else None)
        self._catalogue = Catalogue(
            files.folder(tools_dir, "tools_dir") if tools_dir else None,
            (function for task in self._tests.values() for function in task.functions),
            cache.categories,
        )
        server = VirtualServer(url, timeout, server_retries) if url else None
        simulator = _chat(
            "simulator", simulator_url, simulator_model, simulator_options, timeout, retries
        )
        grader = _chat("judge", judge_url, judge_model, judge_options, timeout, retries)
        kept = _replies_folder(replies_dir, cache, server.url if server else None, simulator)
        self._replies = replies.Replies(cache, server, simulator, kept)
        self._judge = judge.Judge(grader, judge_repeats, workers) if grader else None
        self._chats = {k: c for k, c in (("simulator", simulator), ("judge", grader)) if c}
        self._greeted: set[str] = set()
        self.workers = workers if server or simulator else 0

    def tasks(self, split: str) -> list[str]:
        return list(self._split(split))

    def check(self, split: str) -> None:
        """Also tries each model once, and names the tools that will go unanswered."""
        if not (tasks := self._split(split)):
            raise UserError(f"{self._root} holds no tasks for the split {split!r}.")
        for role in () if split == "train" else self._chats:  # Its trees hold their own replies.
            self._greet(role)
        tools = {function.tool for task in tasks.values() for function in task.functions}
        if self._catalogue.tools:
            _name_missing(split, "are not in tools_dir", tools - self._catalogue.tools.keys())
        if split in GROUPS and not self.workers:
            missing = tools - self._replies.cache.categories.keys()
            _name_missing(split, "have no cache, server or simulator to answer them", missing)

    def start(self, task: str) -> Game:
        found = self._task(task)
        tools = self._catalogue.descriptions(found.functions)
        return ToolGame(found, self._replies, text.opening(found.query, found.functions, tools))

    def is_rejection(self, observation: str) -> bool:
        return text.is_rejection(observation)

    def command(self, action: str) -> str:
        return calls.command(action)

    def condense(self, observation: str) -> str:
        return text.condense(observation)

    def figures(self, episodes: Sequence[Played], folder: Path) -> dict[str, Any]:
        """Writes `<group>.json` for the official evaluator, before a judge can fail."""
        attempts = [answers.Attempt(self._task(episode.task_id), episode) for episode in episodes]
        groups: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for attempt in attempts:
            group, _, number = attempt.episode.task_id.partition("/")
            groups[group][number] = attempt.converted()
        for group in groups.keys() & GROUPS:
            _write(folder / f"{group}.json", groups[group])
        figures: dict[str, Any] = answers.proxies(attempts, self._replies.cache)
        return figures | self._judged(self._judge, attempts, folder) if self._judge else figures

    def counts(self) -> Mapping[str, int]:
        counts, simulator = self._replies.counts(), self._replies.simulator
        return counts | {"simulator_tokens": _tokens(simulator)} if simulator else counts

    def close(self) -> None:
        for client in filter(None, [self._replies.server, *self._chats.values()]):
            client.close()

    def _split(self, split: str) -> Mapping[str, Task]:
        self._require_split(split)
        if split in GROUPS:
            return self._groups.get(split, {})
        with self._lock:
            if self._trees is None:
                self._trees = self._read_trees()
            return self._trees[split]

    def _read_trees(self) -> dict[str, dict[str, Task]]:
        if not (paths := trees.find(self._root)):
            _log.warning("%s holds no answer/G1_answer: no solution trees to train on.", self._root)
        elif short := [g for g, size in GROUPS.items() if len(self._groups.get(g, ())) < size]:
            _log.warning(
                "%s lacks test queries of %s, so their trees cannot be kept out of training.",
                *(self._root, ", ".join(short)),
            )
        return trees.read_splits(
            paths, self._tests, self._catalogue, self._max_trees, self._holds_out_tools
        )

    def _task(self, task: str) -> Task:
        found = self._tests.get(task)
        if not found and task.partition("/")[0].endswith("_answer"):
            found = self._split("train").get(task) or self._split("tuning").get(task)
        if not found:
            raise UserError(
                f"Unknown toolbench task {task!r}. An id is like G1_tool/394 or G1_answer/10."
            )
        return found

    def _greet(self, role: str) -> None:
        """Names a wrong key, model or field, with a request like those that will follow."""
        if role not in self._greeted:
            reply = self._chats[role].greet(f"env.{role}_options", temperature=_TEMPERATURES[role])
            if reply.cut and not reply.text:
                raise UserError(
                    f"The {role} used up its tokens before it wrote any answer. Switch its "
                    f"thinking off, or raise its limit, with env.{role}_options."
                )
            self._greeted.add(role)

    def _judged(
        self, grader: judge.Judge, attempts: Sequence[answers.Attempt], folder: Path
    ) -> dict[str, Any]:
        spent = _tokens(grader.chat)
        labelled = list(zip(attempts, grader.label(attempts), strict=True))
        verdicts = [[x.verdict for x in labels] for a, labels in labelled if judge.needs_judge(a)]
        figures = {
            **judge.pass_rate(verdicts, len(attempts)),
            "judge_model": grader.chat.model,
            **({"judge_options": json.dumps(grader.chat.options)} if grader.chat.options else {}),
            "judge_prompt": judge.PROMPT,
            "judge_repeats": grader.repeats,
            "judge_failures": sum(repeats.count(None) for repeats in verdicts),
            "judge_tokens": _tokens(grader.chat) - spent,
        }
        by_task = {a.episode.task_id: [x._asdict() for x in labels] for a, labels in labelled}
        record = {"format_version": LABELS_VERSION, **figures, "labels": by_task}
        _write(folder / "labels.json", record)
        return figures


def _chat(
    role: str, url: str | None, model: str | None, options: str | None, timeout: float, retries: int
) -> ChatServer | None:
    if bool(url) != bool(model):
        raise UserError(f"Set both env.{role}_url and env.{role}_model, or neither.")
    fields = request_options(options, f"env.{role}_options")
    if not (url and model):
        return None
    return ChatServer(url, model, timeout=timeout, retries=retries, options=fields)


def _tokens(chat: ChatServer) -> int:
    used = chat.counts()
    return used["prompt_tokens"] + used["completion_tokens"]


def _replies_folder(
    given: str | Path | None, cache: Cache, url: str | None, simulator: ChatServer | None
) -> Path:
    """By default each choice of servers has a folder of its own, in the user's cache."""
    choices = [simulator.url, simulator.model] if simulator else []
    if simulator and simulator.options:
        choices.append(json.dumps(simulator.options, sort_keys=True))
    sources = replies.digest(url, *choices)
    default = platformdirs.user_cache_path("comap_jax") / "toolbench" / sources
    folder = Path(given or default).expanduser().resolve()
    if cache.folder and folder.is_relative_to(cache.folder.resolve()):
        raise UserError(f"replies_dir is {folder}, inside env.cache_dir, which is never changed.")
    return folder


def _require_whole(least: int, **options: object) -> None:
    for name, value in options.items():
        if type(value) is not int or value < least:
            raise UserError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def _name_missing(split: str, problem: str, tools: set[str]) -> None:
    if tools:
        more = ", ..." if len(tools) > _LISTED_TOOLS else ""
        names = ", ".join(sorted(tools)[:_LISTED_TOOLS]) + more
        _log.warning("%d tools of %s %s: %s", len(tools), split, problem, names)


def _write(path: Path, value: Any) -> None:
    storage.replace(path, json.dumps(value).encode())
