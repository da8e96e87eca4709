"""Finds the runs in some folders, and reads what a comparison needs of each."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from comap_jax import migrations
from comap_jax.config import REFINING, ablated, calibrates, defines_run, flatten
from comap_jax.data.episodes import read_episodes
from comap_jax.data.tasks import seed_of, tasks_hash
from comap_jax.envs import Environment
from comap_jax.errors import UserError
from comap_jax.evaluation.comparison import sweeps
from comap_jax.workdir import Record, Workdir

Settings = dict[str, Any]
_LAST_STAGES = {"iwm": "imitation", "wkm": "knowledge", "itp_r": "actor_critic"}
"""Of the other methods with several stages. Their classes cannot be asked without JAX."""
_PRICE_LIMIT = re.compile(r", and price lower than [\d.]+ dollars")


class Played(NamedTuple):
    """One task's result. The defaults are those of a task that could not be played."""

    success: bool = False
    in_any_trial: bool = False
    reward: float = 0.0
    opening: int | None = None
    """A hash of what stays the same in a task's first observation."""


class Evaluation(NamedTuple):
    record: Record
    by_task: dict[str, Played]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    path: str
    env: str
    seed: int
    served: bool
    """Whether its model is on a server."""
    settings: Settings
    """All that defines it but the seed. Only runs with equal settings are seeds of one another."""
    max_steps: int
    success_means: str
    training_costs: dict[str, int]
    """Those of inherited stages included."""
    has_all_costs: bool
    evaluations: dict[str, Evaluation]


class Found(NamedTuple):
    runs: list[Run]
    unfinished: list[str]


def find(folders: Iterable[str]) -> Found:
    """Each folder holds a run or a sweep. A run that is reached twice counts once."""
    workdirs = {_identity(w): w for folder in folders for w in _workdirs(Workdir(folder))}
    found = Found([], [])
    for workdir in workdirs.values():
        try:
            stages = workdir.finished_stages()
            if stages and is_last(stages[-1], workdir.read_config()):
                found.runs.append(_read(workdir))
            else:
                reached = f"after {stages[-1]}" if stages else "no stage is finished"
                found.unfinished.append(f"{workdir.path} ({reached})")
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"The run in {workdir.path} is damaged: {error!r}") from error
    return found


def is_last(stage: str, config: ConfigDict) -> bool:
    """Whether a run ends with this stage of its method."""
    if section := REFINING.get(config.method.name):
        return stage == f"round_{config[section].rounds}"
    if config.method.name != "comap":
        return stage == _LAST_STAGES.get(config.method.name, stage)
    if calibrates(config):
        return stage == "calibration"
    if config.rounds.count:
        return stage == f"round_{config.rounds.count}"
    return stage != "warm_start" or ablated(config.method, "no_reflection", "no_reflection_init")


def latest_records(results: Record) -> dict[str, Record]:
    """For each reported split, the newest evaluation of the last stage."""
    last = (r for r in results["evaluations"] if r["stage"] == results["stages"][-1])
    return {r["split"]: migrations.current_record(r) for r in last if not r.get("watched")}


def env_name(config: ConfigDict) -> str:
    return " ".join(filter(None, (config.env.name, config.env.game)))


def _workdirs(folder: Workdir) -> Iterator[Workdir]:
    if names := sweeps.listed(folder.path):
        yield from (Workdir(folder.path / name) for name in names)
    elif folder.holds_run:
        yield folder
    else:
        raise UserError(
            f"{folder.path} holds neither a run (config.json) nor a sweep (sweep.json). "
            "For a folder of runs, write FOLDER/*."
        )


def _identity(workdir: Workdir) -> str:
    return str(workdir.path.resolve() if isinstance(workdir.path, Path) else workdir.path)


def _read(workdir: Workdir) -> Run:
    config, results = workdir.read_config(), workdir.read_results() or {}
    records, costs = latest_records(results), results["costs"]
    return Run(
        str(workdir.path),
        env_name(config),
        config.seed,
        bool(config.model.url),
        {key: value for key, value in _settings(workdir).items() if key != "seed"},
        results["max_steps"],
        results.get("success_means", Environment.success_means),
        _training_costs(results, shared=_shares_start(workdir, config)),
        "inherited" in costs or not config.init_from,
        {split: _evaluation(workdir, config, record) for split, record in records.items()},
    )


def _shares_start(workdir: Workdir, config: ConfigDict) -> bool:
    return bool(config.init_from) and config.init_from == sweeps.shared_start(workdir)


def _training_costs(results: Record, shared: bool) -> dict[str, int]:
    """A shared warm start counts once, although a run may repeat a little of it."""
    costs = collections.Counter(results["costs"]["training"])
    inherited = results["costs"].get("inherited", {})
    costs.update(inherited)
    if shared and inherited:
        costs.subtract(results["spent_by_stage"]["warm_start"])
        costs.update(inherited)
    return costs


def _evaluation(workdir: Workdir, config: ConfigDict, record: Record) -> Evaluation:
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


def _opening(config: ConfigDict, text: str) -> int:
    """ScienceWorld's lists come in any order, and each handle of a served shop has its prices."""
    if config.env.game == "webshop":
        text = _PRICE_LIMIT.sub("", text)
    if "scienceworld" in (config.env.name, config.env.game):
        text = " ".join(sorted(re.findall(r"\w+", text)))
    return seed_of(text)


def _settings(workdir: Workdir, heirs: tuple[str, ...] = ()) -> Settings:
    """The keys that define a run, and the fingerprints of what it stands on."""
    config, manifest = workdir.read_config(), workdir.read_manifest()
    settings = {key: value for key, value in flatten(config) if defines_run(key, config)}
    settings |= {
        **manifest["fingerprints"],
        "method.ablations": tuple(sorted(config.method.ablations or ())),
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
    if config.model.url:
        settings["model.name"] += " on a server"
    if config.init_from and not _shares_start(workdir, config):
        settings["init_from"] = _origin(config.init_from, settings, (*heirs, _identity(workdir)))
    return settings


def _origin(init_from: str, ours: Settings, heirs: tuple[str, ...]) -> str:
    """Describes a start by how it was trained, so that each seed may have its own."""
    run, _, stage = init_from.rpartition("/checkpoints/")
    workdir = Workdir(run or init_from)
    if _identity(workdir) in heirs or not workdir.finished_stages():
        return init_from
    stage, theirs = stage if run else workdir.finished_stages()[-1], _settings(workdir, heirs)
    if stage == "warm_start" and {ours["method.name"], theirs["method.name"]} <= REFINING.keys():
        later = ("method.name", *(f"{section}." for section in (*REFINING, *REFINING.values())))
        theirs = {key: value for key, value in theirs.items() if not key.startswith(later)}
    others = [
        f"{key}={value}"
        for key, value in theirs.items()
        if value != ours.get(key) and not (key == "init_from" and value is None)
    ]
    return f"{stage} of a run with {', '.join(others)}" if others else stage
