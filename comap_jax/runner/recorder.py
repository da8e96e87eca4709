"""Measures each stage of a run, and keeps its results, costs, metrics and checkpoints."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from comap_jax import storage
from comap_jax.core.agent import WORLD_MODEL
from comap_jax.core.harness import Progress
from comap_jax.core.method import Method
from comap_jax.data.demonstrations import demonstrate_all
from comap_jax.data.episodes import Episode
from comap_jax.data.importing.admission import admit
from comap_jax.data.tasks import fixed_subset, seed_of, tasks_hash
from comap_jax.envs import Environment
from comap_jax.evaluation import metrics, trackers
from comap_jax.evaluation.comparison import intervals
from comap_jax.inference.imagined import Imagined
from comap_jax.inference.requests import Costs
from comap_jax.migrations import METRICS_VERSION
from comap_jax.runner.inputs import admission
from comap_jax.runner.stored import Origin
from comap_jax.runner.watching import TrainingSample, watching
from comap_jax.storage import folders
from comap_jax.training import checkpoints, hosts, stopping
from comap_jax.types import Record, RoleParams
from comap_jax.workdir import Workdir

_WITHOUT_AN_EXPERT = {"held_out": "the held-out losses, which are taken on the expert's episodes"}
_NOT_IMAGINED = "expert", "hidden progress", "admissible actions"
_IMAGINED_MEMORY = (
    "This was learned inside a world model: its episodes and scores are imagined.\n\n"
)
_TRACKED = "success_rate", "draft_only_success_rate", "mean_reward", "mean_steps", "delta_f1"

Restore = Callable[[str], RoleParams]


class Imagination(NamedTuple):
    """The games that a run trains on in place of the real ones, and where their model is from."""

    env: Environment
    source: Record
    paid: Record
    """Those of the model's costs that the run has anyway, by ancestors or demonstrations."""


class RunRecorder:
    """A run's record, begun from its workdir. Every host has one, and the primary's writes."""

    def __init__(self, method: Method, workdir: Workdir) -> None:
        self._method, self._harness, self._workdir = method, method.harness, workdir
        self._config = config = method.config
        _check_same_tasks("demonstrated tasks", self._harness.demonstrations)
        has_expert = method.harness.env.has_expert
        lacks = _NOT_IMAGINED if config.env.imagined else ["expert"] * (not has_expert)
        self._results: Record = workdir.read_results() or {
            "method": config.method.name,
            "env": config.env.name,
            "seed": config.seed,
            "ablations": list(config.method.ablations or ()),
            **{"labels": None, "judge": None, **method.describe(config)},
            "privileges": [p for p in method.privileges(config) if p not in lacks],
            "max_steps": self._harness.max_steps,
            "success_means": method.harness.env.success_means,
            "unavailable": {} if has_expert else _WITHOUT_AN_EXPERT,
            "init_from": config.init_from,
            "stages": [],
            "costs": {"training": {}, "evaluation": {}},
            "held_out": [],
            "evaluations": [],
        }
        self._costs = {use: Costs(**spent) for use, spent in self._results["costs"].items()}
        self._curves: list[trackers.Curves] = []

    def begin(
        self, params: RoleParams, origin: Origin | None, imagination: Imagination | None
    ) -> None:
        """Counts the demonstrations, and records where the run starts from.

        What `origin` has spent is kept apart, its demonstrations included.
        """
        results = (origin and origin.workdir.read_results()) or {}
        if origin and (spent := results.get("spent_by_stage", {}).get(origin.start.stage)):
            self._costs["inherited"] = inherited(origin, spent, bool(imagination))
            self._results |= {k: n for k, n in results.items() if k == "demonstration_steps"}
        else:
            by_expert = self._config.data.demonstrations == "expert"
            _count(self._harness.demonstrations, self._costs["training"], by_expert)
        if imagination:
            self._charge_world_model(imagination)
        if self._config.data.demonstrations not in ("expert", None):
            self._results["demonstrations"] = admit(
                *admission(self._config, self._harness.env)
            ).counts
        if origin and origin.start.counts_as_finished:
            self._harness.status.inherited = origin.start.stage
            self.start(origin.start.stage)
            self.finish(params)
        else:
            self._hold_out("start", params)

    @contextlib.contextmanager
    def tracking(self, started: str) -> Iterator[None]:
        """Sends the metrics to the trackers too."""
        shown = sum(len(episode.steps) for episode in self._harness.demonstrations)
        shown = self._results.setdefault("demonstration_steps", shown)
        with watching(self._method, self._workdir, started, shown) as self._curves:
            yield

    def start(self, stage: str) -> None:
        """Begins a stage. Its metrics go to `metrics.jsonl` and to the trackers."""
        h = self._harness
        self._sample = TrainingSample(seed_of(self._config.seed, stage, "samples"))
        h.stage, h.costs = stage, self._costs["training"]
        h.progress = Progress(self._workdir.progress / stage / "training")
        h.warnings.clear()
        h.status.stopwatch.begin(stage)

        def log(row: Record) -> None:
            steps = self._spent().env_steps - self._results["demonstration_steps"]
            row = {**row, trackers.UPDATES: h.status.updates, trackers.STEPS: max(steps, 0)}
            if isinstance(h.env, Imagined) and not row.keys() & {"loss", "seconds"}:
                row["phase"] = f"imagined_{row['phase']}"
            self._workdir.log({"stage": stage, **row})
            for curves in self._curves:
                curves.add(row)

        h.sample = self._sample.offer
        if hosts.is_primary():
            h.log = log

    def finish(self, params: RoleParams, restore: Restore | None = None) -> None:
        """Saves and evaluates the stage. It counts as finished only with the last write.

        After the last stage, `restore` gives the best one's weights, for the reported splits.
        """
        stage, self._harness.sample = self._harness.stage, None
        with self._harness.status.stopwatch.timing("saving"):
            if params:
                checkpoints.save(self._workdir.checkpoint(stage), params)
            if self._method.memory and hosts.is_primary():
                if (document := self._method.document()) and self._config.env.imagined:
                    document = _IMAGINED_MEMORY + document
                self._workdir.write_memory(stage, self._method.memory, document)
            if (kept := self._sample.records()) and hosts.is_primary():
                self._workdir.write_lines(self._workdir.samples(stage), kept)
        self._results.setdefault("spent_by_stage", {})[stage] = dataclasses.asdict(self._spent())
        if self._harness.warnings:
            self._results.setdefault("warnings", {})[stage] = list(self._harness.warnings)
        self._hold_out(stage, params)
        splits = self._method.evaluated_splits(self._config, stage)
        if "tuning" in splits:
            self.evaluate(params, "tuning")
            if (
                restore
                and self._config.eval.best
                and stage == self._method.stages(self._config)[-1]
            ):
                self._name_best(restore)
        for split in filter("tuning".__ne__, splits):
            self.evaluate(params, split)
        for record in self._results["evaluations"]:
            if record["stage"] == stage:
                figures = {key: record[key] for key in _TRACKED if key in record}
                self._harness.log({"phase": f"evaluation/{record['split']}", **figures})
        self._results["stages"].append(stage)
        self.save()

    def evaluate(self, params: RoleParams, split: str) -> None:
        """Adds a record. Earlier ones of the same stage and split stay."""
        stage, settings = self._harness.stage, self._config.eval
        self._harness.costs = self._costs["evaluation"]
        mark = self._harness.env.trial_mark
        tasks = fixed_subset(self._harness.env.tasks(split), settings.episodes_of(split), mark)
        records = self._results["evaluations"]
        repeat = sum((r["stage"], r["split"]) == (stage, split) for r in records)
        # These may change on a resume, and episodes that were played under others must not count.
        key = seed_of(tasks, repeat, msgspec.structs.replace(settings, splits=(split,)))
        self._harness.progress = Progress(self._workdir.progress / stage / f"evaluation-{key:08x}")
        self._harness.counts.clear()
        self._harness.faults.clear()
        if hosts.is_primary():
            self._harness.keep = functools.partial(
                self._workdir.write_learned, stage, split, repeat
            )
        record, episodes = self._method.evaluate(params, split, tasks)
        episodes, faults = metrics.one_per_task(episodes, tasks), self._harness.faults
        lost = {
            e.task_id: faults[e.task_id] for e in episodes if e.task_id in faults and not e.success
        }
        record = metrics.task_metrics(episodes, self._harness.env) | record
        record |= {"lost_episodes": len(lost), "faults": lost, "env": dict(self._harness.counts)}
        if mark:
            record |= intervals.of_trials({e.task_id: e.success for e in episodes}, mark)
        if split not in settings.splits:
            record["watched"] = True

        if hosts.is_primary():
            with folders.staged(self._workdir.benchmark(stage, split, repeat)) as folder:
                record["env"] |= self._harness.env.figures(episodes, folder)
            path = self._workdir.episodes(stage, split, repeat)
            type_of = self._harness.env.type_of_task
            typed = (dataclasses.replace(e, task_type=type_of(e.task_id)) for e in episodes)
            self._workdir.write_lines(path, map(Episode.to_json, typed))
        sampling = {"temperature": settings.temperature, "top_p": settings.top_p}
        steps = self._results.get("spent_by_stage", {}).get(stage, {}).get("env_steps")
        head = {"stage": stage, "split": split, "repeat": repeat, "real_steps": steps}
        records.append({**head, **record, **sampling, "metrics_version": METRICS_VERSION})

    def save(self) -> None:
        """Writes the results, then drops the progress that led to them."""
        costs = {use: dataclasses.asdict(spent) for use, spent in self._costs.items()}
        if hosts.is_primary():
            self._workdir.write_results({**self._results, "costs": costs})
            storage.remove(self._workdir.progress)
        stopping.stop_if_asked()

    def _charge_world_model(self, imagination: Imagination) -> None:
        """Imagined steps are free, but not the real ones that the model has learned from."""
        _, source, paid = imagination
        self._results["imagined"] = source
        self._results["privileges"] = sorted({*self._results["privileges"], *source["privileges"]})
        owed = {name: max(n - paid.get(name, 0), 0) for name, n in (source["spent"] or {}).items()}
        self._costs["world_model"] = Costs(**owed)

    def _spent(self) -> Costs:
        """All that training has cost so far, with what was inherited."""
        spent = Costs()
        for use in self._costs.keys() - {"evaluation"}:
            spent.add(self._costs[use])
        return spent

    def _name_best(self, restore: Restore) -> None:
        """It takes two stages that played `tuning`. A tie goes to the later one."""
        h, records, memory = self._harness, self._results["evaluations"], self._method.memory
        watched = [r for r in records if r["split"] == "tuning" and not r["repeat"]]
        if len(watched) < 2:
            return
        best = max(watched[::-1], key=lambda r: r["success_rate"])["stage"]
        self._results["best_stage"] = best
        missing = [
            s
            for s in self._config.eval.splits
            if not any((r["stage"], r["split"]) == (best, s) for r in records)
        ]
        if best != (last := h.stage) and missing:
            params, h.stage = restore(best), best
            for split in missing:
                self.evaluate(params, split)
            h.stage, self._method.memory = last, memory

    def _hold_out(self, stage: str, params: RoleParams) -> None:
        if not (self._harness.env.has_expert and self._method.trained_roles(self._config)):
            return
        if not self._results["held_out"]:
            _count(self._held_out, self._costs["evaluation"], by_expert=True)
        self._harness.costs, self._harness.progress = self._costs["evaluation"], Progress()
        with self._harness.status.stopwatch.timing("held_out"):
            losses = self._method.held_out_losses(params, self._held_out)
        self._harness.log({"phase": "held_out", **losses})
        self._results["held_out"].append(
            {"stage": stage, **losses, "metrics_version": METRICS_VERSION}
        )

    @functools.cached_property
    def _held_out(self) -> list[Episode]:
        env, limit = self._harness.env, self._harness.max_steps
        tasks = fixed_subset(env.tasks("tuning"), self._config.eval.held_out_episodes)
        episodes = demonstrate_all(env, [(task, 0) for task in tasks], limit, 0.0, "held out")
        _check_same_tasks("held-out tasks", episodes)
        return episodes


def _check_same_tasks(name: str, episodes: Sequence[Episode]) -> None:
    """Each host plays the expert's episodes itself, and a fault may cost one host alone a task."""
    hosts.check_same({name: tasks_hash([str(episode.task_id) for episode in episodes])})


def inherited(origin: Origin, spent: Record, is_imagined: bool = False) -> Costs:
    """A run pays for its origin's world model only if it takes that, or may play inside it."""
    start = origin.start
    pays = is_imagined or start.counts_as_finished or WORLD_MODEL in start.roles.values()
    unused = [
        row
        for row in ([] if pays else origin.workdir.read_metrics())
        if row["stage"] == start.stage and row["phase"] in ("rollouts", "world_model")
    ]
    return Costs(**{name: n - sum(row.get(name, 0) for row in unused) for name, n in spent.items()})


def _count(demonstrations: Sequence[Episode], costs: Costs, by_expert: bool) -> None:
    steps = [step for episode in demonstrations for step in episode.steps]
    costs.env_steps += len(steps)
    costs.expert_queries += sum(by_expert and not step.random for step in steps)
