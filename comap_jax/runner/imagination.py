"""Finds and opens the world model inside which a run trains, with `env.name=imagined`."""

import collections
import contextlib
from collections.abc import Iterator

from comap_jax.config import method_of
from comap_jax.envs import Environment
from comap_jax.errors import UserError
from comap_jax.inference.imagined import Imagined
from comap_jax.runner import inputs, stored
from comap_jax.runner.recorder import Imagination
from comap_jax.runner.world_model_loading import StoredWorldModel
from comap_jax.schema import Config
from comap_jax.types import Record
from comap_jax.workdir import Workdir


@contextlib.contextmanager
def opened(
    config: Config, real: Environment, workdir: Workdir | None = None
) -> Iterator[Imagination | None]:
    """Yields None if nothing is left to imagine. A resumed run must find the same model."""
    if not config.env.imagined or (workdir and stored.is_finished(workdir)):
        yield None
        return
    began_with = ((workdir and workdir.read_results()) or {}).get("imagined")
    source = _find(config, began_with and began_with["stage"])
    record = _describe(source)
    if began_with not in (None, record):
        raise UserError(f"This run began inside another world model than {record['path']} now is.")
    with source.load(real) as model:
        method, env = method_of(config), Imagined(real, model)
        if "reward" in method.privileges(config) and not model.predicts_outcomes:
            raise UserError(
                f"{config.method.name} learns from rewards, and the world model of "
                f"{source.config.method.name} predicts none. That of comap_search does."
            )
        method.validate(config, env)
        yield Imagination(env, record, _paid(config, source))


def _find(config: Config, stage: str | None) -> StoredWorldModel:
    if not (path := config.env.world_model or config.init_from):
        raise UserError("env.name=imagined needs a run with a world model: set env.world_model.")
    workdir, named = stored.run_and_stage(path)
    if not (stage or named or config.env.world_model):  # The stage that `init_from` starts from.
        stage = workdir.finished_stage("")
    source = StoredWorldModel.find(str(workdir.path), stage or named or None, {})
    if (game := source.config.env.name) != config.env.name:
        raise UserError(f"The world model in {path} has learned {game}, not {config.env.name}.")
    if source.config.prompt.condense and not config.prompt.condense:
        raise UserError(f"The world model in {path} writes condensed text: set prompt.condense.")
    return source


def _paid(config: Config, model: StoredWorldModel) -> Record:
    """Returns the part of the model's costs that a run of `config` is charged without it."""
    if not isinstance(run := model.source, Workdir):
        return {}
    parts, path, seen = [], config.init_from, set[str]()
    while path and path not in seen:
        seen.add(path)
        ancestor, stage = stored.run_and_stage(path)
        if not (results := ancestor.read_results()):
            break
        if ancestor.path == run.path:
            parts.append(results.get("spent_by_stage", {}).get(ancestor.finished_stage(stage)))
        elif results.get("imagined", {}).get("path") == str(run.path):
            parts.append(results["imagined"]["spent"])
        path = results.get("init_from")

    ours, theirs = config.values, model.config.values
    shared = (key for key in ours if key.split(".")[0] in ("seed", "data", "env"))
    if all(ours[key] == theirs[key] for key in set(shared) - {"env.imagined", "env.world_model"}):
        shown = (run.read_results() or {}).get("demonstration_steps", 0)
        parts.append({"env_steps": shown * inputs.learns_demonstrations(config)})
    most = collections.Counter[str]()
    for part in parts:
        most |= collections.Counter(part)
    return dict(most)


def _describe(model: StoredWorldModel) -> Record:
    """An export does not say what its training has cost."""
    if not isinstance(run := model.source, Workdir):
        return {"path": str(run.folder), "stage": model.stage, "spent": None, "privileges": []}
    results = run.read_results() or {}
    return {
        "path": str(run.path),
        "stage": model.stage,
        "spent": results.get("spent_by_stage", {}).get(model.stage),
        "privileges": results.get("privileges", []),
    }
