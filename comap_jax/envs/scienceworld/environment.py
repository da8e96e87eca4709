"""The `scienceworld` environment."""

import collections
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from comap_jax import storage
from comap_jax.envs.base import Environment, Played
from comap_jax.envs.scienceworld import facts, simulator, tasks, text
from comap_jax.envs.scienceworld.game import ScienceWorldGame
from comap_jax.envs.scienceworld.gold import GoldPaths
from comap_jax.envs.scienceworld.pool import Pool
from comap_jax.envs.starting import first_started
from comap_jax.errors import UserError, unknown

_SCHEMES = ("official", "eto")


class ScienceWorld(Environment):
    """A task id is a name and a variation, such as `find-animal/12`."""

    name = "scienceworld"
    splits = ("train", "tuning", "dev", "test")
    max_steps = 100
    instruction = text.INSTRUCTION
    success_means = "a score of 100"
    pieces = text.PIECES

    def __init__(
        self,
        data_dir: str | Path | None = None,
        scheme: str = "official",
        task_types: str | Sequence[str] | None = None,
        workers: int = 2,
        timeout: float = 120.0,
    ) -> None:
        if scheme not in _SCHEMES:
            raise unknown("ScienceWorld scheme", scheme, _SCHEMES)
        if workers < 1 or not 0 < timeout < math.inf:
            raise UserError("ScienceWorld needs 1 or more workers, and a timeout above 0.")
        self._names = tasks.chosen(task_types)
        self._step_limits: dict[str, int] = {}
        if scheme == "official":
            if data_dir:
                raise UserError(
                    "ScienceWorld's scheme `official` reads no env.data_dir. "
                    "Leave that out, or set env.scheme=eto for ETO's splits."
                )
            self._splits = tasks.official_splits()
        elif data_dir:
            folder = Path(data_dir).expanduser()
            self._splits = tasks.eto_splits(folder)
            self._step_limits = tasks.eto_step_limits(folder, self._splits)
            limits = [limit for name, limit in self._step_limits.items() if name in self._names]
            self.max_steps = max(limits, default=self.max_steps)
        else:
            raise UserError("The scheme `eto` needs env.data_dir: ETO's eval_agent/data/sciworld.")
        simulator.require_installation()
        self.workers = workers
        self._pool = Pool(workers, timeout)
        self._gold = GoldPaths(self._pool)

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return [str(task) for task in self._splits[split] if task.name in self._names]

    def check(self, split: str) -> None:
        if listed := self.tasks(split):
            first_started(self.start, listed + self.tasks("train"))

    def start(self, task: str) -> ScienceWorldGame:
        parsed = tasks.parse(task)
        return ScienceWorldGame(parsed, self._pool, self._gold, self._step_limits.get(parsed.name))

    def is_rejection(self, observation: str) -> bool:
        return text.is_rejection(observation)

    def command(self, action: str) -> str:
        return text.command(action)

    def condense(self, observation: str) -> str:
        return text.condense(observation)

    def facts(self, observation: str) -> frozenset[str]:
        return facts.facts(observation)

    def echo(self, observation: str, action: str) -> str:
        return facts.echo(action)

    def type_of_task(self, task: str) -> str:
        return tasks.parse(task).name

    def sound_steps(self, lost: Played) -> int:
        return self.start(lost.task_id).play_while_sound([step.action for step in lost.steps])

    def figures(self, episodes: Sequence[Played], folder: Path) -> dict[str, Any]:
        """Scores from 0 to 100, and how many of the tasks are also for training."""
        scores = collections.defaultdict(list)
        for episode in episodes:
            scores[tasks.parse(episode.task_id).name].append(100 * episode.reward)
        by_task = {name: statistics.fmean(scores[name]) for name in sorted(scores)}
        record = {"format_version": 1, "scores": by_task}
        storage.replace(folder / "score_by_task.json", json.dumps(record, indent=1).encode())
        train = set(self.tasks("train"))
        return {
            "score": statistics.fmean(100 * episode.reward for episode in episodes),
            "macro_score": statistics.fmean(by_task.values()),
            "tasks_also_in_train": sum(episode.task_id in train for episode in episodes),
        }

    def counts(self) -> Mapping[str, int]:
        return self._pool.counts()

    def close(self) -> None:
        self._pool.close()
