"""Opens and checks what a run is given. No JAX is imported, so a mistake is named at once."""

from collections.abc import Iterable
from pathlib import Path

from ml_collections import ConfigDict

from comap_jax.envs import Environment, make_env
from comap_jax.errors import UserError
from comap_jax.workdir import Workdir

_PATHS = "env.data_dir", "model.name", "data.demonstrations", "init_from"
_MODEL_KEYS = "name", "lora_rank", "lora_alpha"


def with_absolute_paths(values: dict[str, object]) -> dict[str, object]:
    """Makes paths that exist absolute, so that the run can be opened from any folder."""
    paths = {k: Path(v).expanduser() for k in _PATHS if isinstance(v := values.get(k), str)}
    if values.get("data.demonstrations") == "expert":
        del paths["data.demonstrations"]
    return values | {key: str(path.resolve()) for key, path in paths.items() if path.exists()}


def open_env(config: ConfigDict, splits: Iterable[str]) -> Environment:
    """Returns the environment, once every task of `splits` is known to start."""
    options = {key: config.env[key] for key in ("data_dir", "engine") if config.env[key]}
    env = make_env(config.env.name, **options)
    splits = list(dict.fromkeys(splits))
    for split in splits:
        if not env.tasks(split):
            raise UserError(f"The split {split!r} of {env.name} has no tasks.")
    for split in splits:
        env.check(split)
    return env


def finished_stage(workdir: Workdir, stage: str | None = None) -> str:
    """Returns `stage`, or else the last finished one."""
    finished = workdir.finished_stages()
    if not finished or stage not in (None, *finished):
        raise UserError(
            f"{workdir.path} has not finished {repr(stage) if stage else 'any stage'}. "
            f"Finished stages: {', '.join(finished) or 'none'}."
        )
    return stage or finished[-1]


def origin(config: ConfigDict) -> tuple[Workdir, str]:
    """Returns the run and the stage that `init_from` names."""
    path = Path(config.init_from)
    is_stage = path.parent.name == "checkpoints"
    workdir = Workdir(path.parent.parent if is_stage else path)
    theirs = workdir.read_config().model
    for key in _MODEL_KEYS:
        if theirs[key] != config.model[key]:
            raise UserError(
                f"init_from was trained with model.{key} = {theirs[key]!r}, "
                f"not {config.model[key]!r}."
            )
    return workdir, finished_stage(workdir, path.name if is_stage else None)
