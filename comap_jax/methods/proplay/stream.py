"""Takes a split's tasks in turn, each with the memory that the earlier ones left."""

import dataclasses
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence

import msgspec
import tqdm

from comap_jax.core import (
    Agent,
    Config,
    Episode,
    FewShotMethod,
    Harness,
    Program,
    Record,
    RoleParams,
    Sections,
    UserError,
    metrics,
)
from comap_jax.core.skills import embedding
from comap_jax.inference.requests import Costs, T
from comap_jax.methods.proplay.config import ProPlayConfig
from comap_jax.methods.proplay.memory import Induction, Memory
from comap_jax.methods.proplay.programs import Attempt, PlanningAgent, Programs
from comap_jax.methods.proplay.prompts import Prompts
from comap_jax.workdir import Workdir

_KEEP_SECONDS = 2.0  # A bucket takes one write a second, and a replay passes many episodes in one.


class ProPlay(FewShotMethod):
    """A frozen model grows a graph of procedures over a stream of tasks, and plans from it.

    Its stage learns nothing: every evaluation starts from an empty memory, and grows its own.
    """

    sections: Sections = {"proplay": ProPlayConfig}

    @classmethod
    def extras(cls, config: Config) -> list[str]:
        return [] if config.proplay.embedder == "words" else ["proplay"]

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return ["the evaluated tasks' rewards"]

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        self.embed = embedding.load(self.config.proplay.embedder, key="proplay.embedder")

    def reopen(self, run: Workdir) -> None:
        """Takes the hub's commit that the run's first stream used, and refuses any other model."""
        name, records = self.config.proplay.embedder, (run.read_results() or {}).get("evaluations")
        first = run.read_memory("{stage}/{split}".format(**records[0])) if records else {}
        if (revision := first.get("embedder_revision")) not in (None, self.embed.revision):
            self.embed = embedding.load(name, revision, "proplay.embedder")
        if first and not embedding.is_same(self.embed, first["embedder"]):
            raise UserError(
                f"The run in {run.path} began with another proplay.embedder than {name} is now."
            )

    def extra_context_tokens(self) -> int:
        return Prompts(self.prompts, self.config.proplay).room()

    def programs(self) -> Programs:
        """Returns them with a memory of their own, which is empty."""
        prompts = Prompts(self.prompts, self.config.proplay)
        memory = Memory(self.embed.fingerprint, self.embed.revision)
        return Programs(self.harness, prompts, self.embed, self.few_shot_policy, memory)

    def agent(self, initial_observation: str) -> Agent:
        return PlanningAgent(self.few_shot_policy(initial_observation), programs=self.programs())

    def evaluate(
        self, params: RoleParams, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        """The episodes are in the order in which they were played."""
        h, stream = self.harness, _Stream(self.programs(), params, split)
        shuffled = random.Random(h.seed("order", split)).sample(tasks, len(tasks))
        order = tasks if split in h.env.streams else shuffled
        memory, kept = stream.programs.memory, -math.inf
        with tqdm.tqdm(total=len(order), desc=f"{h.stage}: {split}", unit=" tasks") as bar:
            for size in stream.batches(order):
                bar.update(size)
                if time.monotonic() - kept >= _KEEP_SECONDS:
                    h.keep(msgspec.to_builtins(memory))
                    kept = time.monotonic()
        h.keep(msgspec.to_builtins(memory))
        return self.episode_metrics(stream.episodes) | stream.summary_metrics(), stream.episodes


@dataclasses.dataclass
class _Stream:
    """The harness saves each batch and each induction, and gives them to every host.

    So a resumed stream starts from its first task, and asks the model only for what is missing.
    """

    programs: Programs
    params: RoleParams
    split: str
    episodes: list[Episode] = dataclasses.field(default_factory=list)
    rows: list[Record] = dataclasses.field(default_factory=list)
    costs: Costs = dataclasses.field(default_factory=Costs)

    def batches(self, order: Sequence[str]) -> Iterator[int]:
        """Plays each batch and learns from it, and then yields its size."""
        size = self.programs.harness.config.proplay.batch
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            for attempt in self._play("episodes", batch, self.programs.attempt, Attempt):
                self._learn(attempt)
            yield len(batch)

    def summary_metrics(self) -> Record:
        memory, rows = self.programs.memory, self.rows
        reliabilities = (row["plan_reliability"] for row in rows)
        return {
            "acting_costs": dataclasses.asdict(self.costs),
            "procedures": len(memory.graph.nodes),
            "transitions": len(memory.graph.edges),
            "failures_kept": len(memory.failures),
            "inductions": sum(row["induced"] is not None for row in rows),
            "empty_inductions": sum(row["induced"] == 0 for row in rows),
            "planned_share": metrics.mean(bool(row["plan"]) for row in rows),
            "plan_reliability": metrics.mean(r for r in reliabilities if r is not None),
            "stream": rows,
            "graph": {
                "nodes": [{"name": n.name, "body": n.body} for n in memory.graph.nodes],
                "edges": [
                    {"source": e.source, "target": e.target, "count": e.count, "reward": e.reward}
                    for e in memory.graph.edges
                ],
            },
        }

    def _learn(self, attempt: Attempt) -> None:
        memory, settings = self.programs.memory, self.programs.harness.config.proplay
        episode, summary, induction = attempt.episode, attempt.summary, None
        if not embedding.is_same(self.programs.embed, attempt.embedder):
            raise UserError("This stream began with another proplay.embedder, or a host has one.")
        if settings.graph and summary.reward > 0:
            (induction,) = self._play(
                "inductions", [episode.task_id], lambda *_: self.programs.induce(summary), Induction
            )
        path = memory.refine(summary, attempt.plan, induction, settings)
        self.episodes.append(episode)
        self.rows.append(
            {
                "task": episode.task_id,
                "success": episode.success,
                "reward": episode.reward,
                "plan": [step.name for step in attempt.plan],
                "plan_reliability": attempt.plan_reliability,
                "induced": len(induction.procedures) if induction else None,
                "unread": induction and induction.unread,
                "path": path,
                "procedures": len(memory.graph.nodes),
                "transitions": len(memory.graph.edges),
            }
        )

    def _play(
        self,
        phase: str,
        tasks: Sequence[str],
        program: Callable[[str, str], Program[T]],
        kind: type[T],
    ) -> list[T]:
        h, induces = self.programs.harness, kind is Induction
        results = h.rollout(
            f"{self.split}/{phase}",
            self.params,
            [(task, int(induces)) for task in tasks],
            program,
            kind,
            slots=min(h.config.proplay.batch, h.config.rollout.slots),
            start_env=not induces,
        )
        self.costs.add(h.last_costs)
        return results
