"""A stored run's config and plan, and the checks of a workdir against a new config."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from comap_jax import storage
from comap_jax.config import differences, merge, method_of, resolve
from comap_jax.core import Source, StartingPoint
from comap_jax.data.tasks import seed_of
from comap_jax.errors import UserError
from comap_jax.runner import trust
from comap_jax.schema import Config
from comap_jax.types import flatten
from comap_jax.workdir import RunPlan, Workdir

_INHERITED = (
    *("model.name", "model.revision", "model.lora_rank", "model.lora_alpha"),
    *("prompt.thoughts", "prompt.instruction", "prompt.condense", "prompt.markov"),
)


def plan_of(config: Config) -> RunPlan:
    """Asks a config's method for the facts that are stored with its run."""
    method = method_of(config)
    key = method.warm_start_key(config)
    # A vocabulary that is built from scratch holds the method's phrases.
    phrases = tuple(method.phrases) if config.model.from_scratch else ()
    return RunPlan(
        method.stages(config),
        [] if config.model.url else list(method.roles(config)),
        list(method.trained_roles(config)),
        {name: config.keys[name].default for name in config.defining_keys()},
        None if key is None else seed_of(key, phrases),
    )


def read_plan(workdir: Workdir) -> RunPlan:
    """Returns a run's plan. One that was stored without it is of a built-in method."""
    if plan := workdir.read_plan():
        return plan
    trust.require(values := workdir.read_config(), {}, only="method")
    return plan_of(resolve(values))


def stored_config(workdir: Workdir, named: Mapping[str, Any], only: str = "") -> Config:
    """Returns a run's config, with the user's values for some runtime keys.

    The mesh that it was trained on is left out, since this may be another machine. `only` limits
    the consent that is needed to the keys of that section.
    """
    stored = workdir.read_config() | dict.fromkeys(("mesh.data", "mesh.fsdp", "mesh.tensor"))
    trust.require(merge(stored, named), merge(named), only)
    with contextlib.suppress(UserError):  # What was named beyond that is remembered too.
        trust.require(merge(stored, named), merge(named))
    if changes := _changes(stored, config := resolve(stored, named)):
        raise UserError(f"The run in {workdir.path} cannot be changed: {changes[0]}.")
    return config


def as_started(workdir: Workdir, config: Config) -> Config:
    """Returns `config` with the values that a stored run had, in effect, for keys added since."""
    if not workdir.holds_run:
        return config
    known, keys = dict(flatten(workdir.read_manifest()["config"])), config.keys
    unset = {
        name for name in keys if name not in known and config.values[name] == keys[name].default
    }
    return resolve(config, {name: x for name, x in workdir.read_config().items() if name in unset})


def check_usable(workdir: Workdir, config: Config) -> None:
    """Refuses a folder with another run, or with files that a run would overwrite."""
    if not workdir.holds_run:
        workdir.check_empty()
    elif changes := _changes(workdir.read_config(), config):
        raise UserError(
            f"{workdir.path} holds a different run: {'; '.join(changes[:5])}. "
            "Choose another --workdir, or resume that run with no --config flags."
        )


def is_finished(workdir: Workdir) -> bool:
    stages = workdir.finished_stages()
    return bool(stages) and stages[-1] == read_plan(workdir).stages[-1]


@dataclasses.dataclass(frozen=True)
class Origin:
    """The run that `init_from` names, and what is taken from it."""

    workdir: Workdir
    start: StartingPoint


def run_and_stage(run_or_checkpoint: str) -> tuple[Workdir, str]:
    """The stage is empty unless the path is a `checkpoints/<stage>`."""
    if (path := storage.locate(run_or_checkpoint)).parent.name == "checkpoints":
        return Workdir(path.parent.parent), path.name
    return Workdir(path), ""


def origin(config: Config) -> Origin | None:
    """Returns where a run starts from, if it has an `init_from` that it can go on from."""
    if not config.init_from:
        return None
    workdir, stage = run_and_stage(config.init_from)
    plan = read_plan(workdir)
    theirs, stage = plan.keys | workdir.read_config(), workdir.finished_stage(stage)
    # A preset's vocabulary is one environment's.
    for key in *_INHERITED, *["env.name"] * config.model.from_scratch:
        if (value := theirs.get(key, config.keys[key].default)) != config.values[key]:
            raise UserError(f"init_from has {key} = {value!r}, not {config.values[key]!r}.")
    start = method_of(config).init_from(config, Source(stage, plan, theirs))
    if missing := set(start.roles.values()).difference(plan.roles):
        raise UserError(f"The {theirs['method.name']} run in {workdir.path} has no {min(missing)}.")
    return Origin(workdir, start)


def _changes(stored: Mapping[str, Any], config: Config) -> list[str]:
    """Imports no other method than the config's own, and that from the config's folder."""
    if (theirs := stored["method.name"]) != config.method.name:
        return [f"method.name is {theirs!r} there and {config.method.name!r} here"]
    return differences(resolve(stored, {"method.code_dir": config.method.code_dir}), config)
