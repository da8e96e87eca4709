"""Finds the runs in some folders, and reads what a comparison needs of each."""

import collections
import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from comap_jax import migrations
from comap_jax.data.episodes import read_episodes
from comap_jax.data.tasks import seed_of, tasks_hash
from comap_jax.envs import Environment
from comap_jax.errors import UserError
from comap_jax.evaluation.comparison import records, sweeps
from comap_jax.schema import SHARED_KEYS, shapes_warm_start
from comap_jax.storage import Location
from comap_jax.types import Record, flatten
from comap_jax.workdir import RunPlan, Workdir

Settings = dict[str, Any]
ReadPlan = Callable[[Workdir], RunPlan]
Curves = dict[str, list[tuple[float, float, float]]]
"""For each split, `tuning` too, after each stage: real steps, success, and the drafts' or NaN."""
_PRICE_LIMIT = re.compile(r", and price lower than [\d.]+ dollars")


class Played(NamedTuple):
    """One task's result. The defaults are those of a task that could not be played."""

    success: bool = False
    in_any_trial: bool = False
    reward: float = 0.0
    opening: int | None = None
    """A hash of what stays the same in a task's first observation."""


class Evaluation(NamedTuple):
    """A run's results on one split: the summary record, and each task's outcome."""

    record: Record
    by_task: dict[str, Played]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What a comparison needs of one run: its settings, costs, evaluations and curves."""

    path: str
    env: str
    seed: int
    served: bool
    """Whether its model is on a server."""
    settings: Settings
    """All that defines it but the seed. Only runs with equal settings are seeds of one another."""
    defaults: Settings
    max_steps: int
    """0 if a record does not say."""
    success_means: str
    training_costs: dict[str, int]
    """Those of inherited stages included."""
    has_all_costs: bool
    privileges: list[str] | None
    evaluations: dict[str, Evaluation]
    curves: Curves
    name: str | None = None
    """The label of its row, if it is a stored record. That has no rewards or task ids."""


class Found(NamedTuple):
    """The runs in some folders: those that can be compared, and those that are unfinished."""

    runs: list[Run]
    unfinished: list[str]


def find(folders: Iterable[str], read_plan: ReadPlan) -> Found:
    """Each folder holds a run, a sweep or records. A run that is reached twice counts once."""
    workdirs = {_identity(w): w for folder in folders for w in _workdirs(Workdir(folder))}
    found = Found([], [])
    for workdir in workdirs.values():
        try:
            stages = workdir.finished_stages()
            if not workdir.holds_run and (row := list(records.read_row(workdir.path))):
                found.runs.extend(_recorded(*each) for each in row)
            elif stages and stages[-1] == read_plan(workdir).stages[-1]:
                found.runs.append(_read(workdir, read_plan))
            else:
                reached = f"after {stages[-1]}" if stages else "no stage is finished"
                found.unfinished.append(f"{workdir.path} ({reached})")
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"The run in {workdir.path} is damaged: {error!r}") from error
    return found


def latest_records(results: Record) -> dict[str, Record]:
    """For each reported split, the newest evaluation of the last stage."""
    last = (r for r in results["evaluations"] if r["stage"] == results["stages"][-1])
    return {r["split"]: migrations.current_record(r) for r in last if not r.get("watched")}


def env_name(config: Settings) -> str:
    return " ".join(filter(None, (config["env.name"], config.get("env.game"))))


def _workdirs(folder: Workdir) -> Iterator[Workdir]:
    if names := sweeps.listed(folder.path):
        yield from (Workdir(folder.path / name) for name in names)
    elif folder.holds_run:
        yield folder
    elif rows := records.rows_in(folder.path):
        yield from map(Workdir, rows)
    else:
        raise UserError(
            f"{folder.path} holds neither a run (config.json) nor a sweep (sweep.json). "
            "For a folder of runs, write FOLDER/*."
        )


def _identity(workdir: Workdir) -> str:
    return str(workdir.path.resolve() if isinstance(workdir.path, Path) else workdir.path)


def _read(workdir: Workdir, read_plan: ReadPlan) -> Run:
    config, results = workdir.read_config(), workdir.read_results() or {}
    latest, costs = latest_records(results), results["costs"]
    return Run(
        str(workdir.path),
        env_name(config),
        config["seed"],
        bool(config.get("model.url")),
        {key: value for key, value in _settings(workdir, read_plan).items() if key != "seed"},
        dict(flatten(read_plan(workdir).keys)),
        results["max_steps"],
        results.get("success_means", Environment.success_means),
        _training_costs(results, shared=_shares_start(workdir)),
        ("inherited" in costs or not config["init_from"])
        and bool(results.get("imagined", {}).get("spent", True)),
        results.get("privileges"),
        {split: _evaluation(workdir, config, record) for split, record in latest.items()},
        _curves(record for record in results["evaluations"] if not record["repeat"]),
    )


def _recorded(path: Location, record: records.RunRecord) -> Run:
    config = {key: each.default for key, each in SHARED_KEYS.items()} | record.config
    config["method.ablations"] = tuple(config["method.ablations"] or ())
    evaluations = {
        split: Evaluation(
            {"episodes": len(won), "repeat": 0},
            {f"#{i}": Played(mark == "1", mark == "1", math.nan) for i, mark in enumerate(won)},
        )
        for split, won in record.won.items()
    }
    return Run(
        path=str(path),
        env=env_name(config),
        seed=record.seed,
        served=False,
        settings=config,
        defaults={},
        max_steps=config["env.max_steps"] or 0,
        success_means="the task was won",
        training_costs=record.training,
        has_all_costs=True,
        privileges=record.privileges,
        evaluations=evaluations,
        curves=_curves(map(msgspec.structs.asdict, record.stages)),
        name=path.parent.name,
    )


def _curves(evaluations: Iterable[Record]) -> Curves:
    curves = collections.defaultdict(list)
    for record in evaluations:
        if (steps := record.get("real_steps")) is not None:
            drafts = record.get("draft_only_success_rate")
            point = steps, record["success_rate"], math.nan if drafts is None else drafts
            curves[record["split"]].append(point)
    return dict(curves)


def _shares_start(workdir: Workdir) -> bool:
    start = workdir.read_config()["init_from"]
    return bool(start) and start == sweeps.shared_start(workdir)


def _training_costs(results: Record, shared: bool) -> dict[str, int]:
    """A shared warm start counts once, although a run may repeat a little of it."""
    costs = collections.Counter(results["costs"]["training"])
    inherited = results["costs"].get("inherited", {})
    costs.update(inherited)
    costs.update(results["costs"].get("world_model", {}))
    spent = results.get("spent_by_stage", {}).get("warm_start", {})
    if shared and inherited and spent.get("trained_tokens") == inherited.get("trained_tokens"):
        costs.subtract(spent)
        costs.update(inherited)
    return costs


def _evaluation(workdir: Workdir, config: Settings, record: Record) -> Evaluation:
    path = workdir.episodes(record["stage"], record["split"], record["repeat"])
    episodes = read_episodes(path)
    if tasks_hash([episode.task_id for episode in episodes]) != record["tasks_hash"]:
        raise UserError(f"{path} does not hold the tasks that results.json reports on.")
    played = {}
    for e in episodes:
        # Without `won_at_trial`, an episode is its task's last trial. Each other has a note.
        is_retry = "won_at_trial" not in record and bool(record.get("notes", {}).get(e.task_id))
        played[e.task_id] = Played(
            e.success and not is_retry,
            e.success or e.task_id in record.get("won_at_trial", ()),
            math.nan if is_retry else e.reward,
            _opening(config, e.initial_observation) if e.steps else None,
        )
    return Evaluation(record, played)


def _opening(config: Settings, text: str) -> int:
    """ScienceWorld's lists come in any order, and each handle of a served shop has its prices."""
    if config.get("env.game") == "webshop":
        text = _PRICE_LIMIT.sub("", text)
    if "scienceworld" in (config["env.name"], config.get("env.game")):
        text = " ".join(sorted(re.findall(r"\w+", text)))
    return seed_of(text)


def _settings(workdir: Workdir, read_plan: ReadPlan, heirs: tuple[str, ...] = ()) -> Settings:
    """The keys that define a run, and the fingerprints of what it stands on."""
    config, manifest = workdir.read_config(), workdir.read_manifest()
    settings = {key: config.get(key, x) for key, x in flatten(read_plan(workdir).keys)}
    settings |= {
        **manifest["fingerprints"],
        "retired search": migrations.retired_search(manifest),
        "method.ablations": tuple(sorted(config.get("method.ablations") or ())),
        "model.revision": manifest["model_revision"],
        "env.max_steps": (workdir.read_results() or {}).get("max_steps"),
        "init_from": None,
    }
    for key, fingerprint in (
        ("model.name", "model weights"),
        ("data.demonstrations", "demonstrations"),
    ):
        if fingerprint in settings:  # Files may move: their contents tell them apart.
            settings[key] = Path(settings[key]).name
    if config.get("model.url"):
        settings["model.name"] += " on a server"
    if config["init_from"] and not _shares_start(workdir):
        settings["init_from"] = _origin(workdir, read_plan, settings, (*heirs, _identity(workdir)))
    return settings


def _origin(heir: Workdir, read_plan: ReadPlan, ours: Settings, heirs: tuple[str, ...]) -> str:
    """Describes a start by how it was trained, so that each seed may have its own."""
    init_from = heir.read_config()["init_from"]
    run, _, stage = init_from.rpartition("/checkpoints/")
    workdir = Workdir(run or init_from)
    if _identity(workdir) in heirs or not workdir.finished_stages():
        return init_from
    stage, plan = stage if run else workdir.finished_stages()[-1], read_plan(workdir)
    theirs = _settings(workdir, read_plan, heirs)
    if stage == "warm_start" and plan.warm_start_key == (read_plan(heir).warm_start_key or -1):
        theirs = {k: v for k, v in theirs.items() if k not in plan.keys or shapes_warm_start(k)}
    others = [
        f"{key}={value}"
        for key, value in theirs.items()
        if value != ours.get(key) and not (key == "init_from" and value is None)
    ]
    return f"{stage} of a run with {', '.join(others)}" if others else stage
