"""The splits of a tau-bench domain, and its figures."""

import collections
import functools
import hashlib
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from comap_jax.envs.base import Environment, Played
from comap_jax.envs.facts import REJECTED, sentences
from comap_jax.envs.options import whole_number
from comap_jax.envs.tau_bench import customer
from comap_jax.envs.tau_bench.database import Database
from comap_jax.envs.tau_bench.domain import airline_training_tasks, read_domain
from comap_jax.envs.tau_bench.game import REJECTIONS, RESPOND, Conversation, is_fulfilled
from comap_jax.envs.toolbench import calls
from comap_jax.envs.tuning import with_tuning
from comap_jax.errors import UserError
from comap_jax.openai_client import ChatServer, request_options

_MAX_TRIALS, _MARK = 16, "#"
_FIELD_ENDS = str.maketrans(dict.fromkeys(",{}[]", "\n"))
_COMMANDS = (
    "A command is one line: the name of a tool, and its arguments as a JSON object. To write to "
    f'the customer, send: {RESPOND} {{"content": "your message"}}\nThe tools:'
)


class TauBench(Environment):
    """A task id is a file and a place in it, such as `test/17`. Its second trial is `test/17#2`.

    Args:
        data_dir: A checkout of the benchmark.
        game: The domain: `retail` or `airline`.
        trials: How often each task outside `train` is played, for pass^k.
        simulator_url: The chat server that plays the customer. Without one, a script does.
        simulator_model: Its model.
        simulator_options: Further fields of its requests, as JSON.
        cache_dir: Where its replies are kept.
        workers: Requests that are open at once.
        timeout: Seconds that one try of a request may take.
    """

    name = "tau_bench"
    max_steps = 30
    trial_mark = _MARK
    has_expert = lists_actions = False

    def __init__(
        self,
        data_dir: str | Path | None = None,
        game: str = "retail",
        trials: int = 1,
        simulator_url: str | None = None,
        simulator_model: str | None = None,
        simulator_options: str | None = None,
        cache_dir: str | Path | None = None,
        workers: int = 8,
        timeout: float = 120.0,
    ) -> None:
        self.domain = domain = read_domain(game, data_dir)
        schemas = (calls.one_line(schema.get("function", schema)) for schema in domain.schemas)
        self.instruction = "\n".join([domain.policy, _COMMANDS, *schemas])
        listed = domain.tasks
        if "train" not in listed:
            listed = {"train": airline_training_tasks(domain), **listed}
        ids = {split: [f"{split}/{n}" for n in range(len(listed[split]))] for split in listed}
        self._tasks = {i: task for s in ids for i, task in zip(ids[s], listed[s], strict=True)}
        trials = whole_number("trials", trials, 1, _MAX_TRIALS)
        later = [f"{_MARK}{n}" for n in range(2, trials + 1)]
        self._splits = {
            split: tasks if split == "train" else [t + n for t in tasks for n in ("", *later)]
            for split, tasks in with_tuning(ids).items()
        }
        self.splits = tuple(self._splits)

        self._server: ChatServer | None = None
        self._customer: customer.Customer = customer.scripted
        who = "scripted, so not comparable with published scores"
        if simulator_url:
            options = request_options(simulator_options, "env.simulator_options")
            who, self.workers = simulator_model or "", workers
            self._server = ChatServer(simulator_url, who, timeout=timeout, options=options)
            folder = cache_dir or platformdirs.user_cache_path("comap_jax") / "tau_bench"
            self._customer = customer.Simulated(self._server, Path(folder).expanduser())
        elif simulator_model:
            raise UserError("env.simulator_model needs env.simulator_url, the customer's server.")
        self.success_means = f"the {game} records and answers were right (customer: {who})"

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(self._splits[split])

    def check(self, split: str) -> None:
        self.start(self.tasks(split)[0])

    def start(self, task: str) -> Conversation:
        if not (found := self._tasks.get(_without_trial(task))):
            raise UserError(f"Unknown tau_bench task {task!r}. An id looks like 'test/17'.")
        reply = functools.partial(self._customer, task, found.instruction)
        return Conversation(self.domain, found, reply)

    def is_rejection(self, observation: str) -> bool:
        return observation.startswith(REJECTIONS)

    def command(self, action: str) -> str:
        return calls.command(action)

    def facts(self, observation: str) -> frozenset[str]:
        """Each field of a record is one, and each sentence of the customer's."""
        if self.is_rejection(observation):
            return REJECTED
        is_record = observation.startswith(("{", "["))
        return sentences(observation.translate(_FIELD_ENDS) if is_record else observation)

    def echo(self, observation: str, action: str) -> str:
        return calls.parse(action).input

    def fingerprint(self) -> str:
        return hashlib.sha256(repr([self._tasks, self.domain.tables]).encode()).hexdigest()[:16]

    def figures(self, episodes: Sequence[Played], folder: Path) -> dict[str, Any]:
        """pass^k over the tasks with k trials or more, and the share that ending at once wins."""
        trials = collections.defaultdict(list)
        for episode in episodes:
            trials[_without_trial(episode.task_id)].append(episode.reward == 1)
        untouched = Database(self.domain.tables)
        idle = [is_fulfilled(self.domain, self._tasks[task], untouched, ()) for task in trials]
        counts = list(map(len, trials.values()))
        figures = {"do_nothing_success_rate": statistics.fmean(idle, counts)}
        for k in range(1, max(counts) + 1):
            enough = (won for won in trials.values() if len(won) >= k)
            chances = (math.comb(sum(won), k) / math.comb(len(won), k) for won in enough)
            figures[f"pass^{k}"] = statistics.fmean(chances)
        return figures

    def counts(self) -> Mapping[str, int]:
        counts = self._server.counts() if self._server else {}
        return {f"customer_{name}": count for name, count in counts.items()}

    def close(self) -> None:
        if self._server:
            self._server.close()


def _without_trial(task: str) -> str:
    return task.partition(_MARK)[0]
