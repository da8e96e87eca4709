"""Opens and checks what a run is given. No JAX is imported, so a mistake is named at once."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from ml_collections import ConfigDict

from comap_jax import storage
from comap_jax.chat_server import checked_url
from comap_jax.config import PRESETS, PROMPTING, REFINING, trains
from comap_jax.data.demonstrations import replayable, require_expert
from comap_jax.data.episodes import Episode
from comap_jax.data.importing.admission import training_episodes
from comap_jax.data.tasks import tasks_hash
from comap_jax.envs import Environment, make_env
from comap_jax.envs.custom.loading import home
from comap_jax.errors import UserError
from comap_jax.model.names import local_folder
from comap_jax.workdir import Workdir

_INHERITED = (
    "model.name",
    "model.revision",
    "model.lora_rank",
    "model.lora_alpha",
    "prompt.thoughts",
    "prompt.condense",
)
_PATHS = (
    "env.code_dir",
    "env.data_dir",
    "env.cache_dir",
    "init_from",
    "data.demonstrations",
    "model.name",
    "proplay.embedder",
)
_GAME_DATA = "game data"
_JOINT = ("comap", "itp_r", *REFINING)
"""The methods that read `warm_start.joint`."""


def with_absolute_paths(values: Mapping[str, object]) -> dict[str, object]:
    """Makes paths absolute, so that the run can be opened from any folder."""
    values = dict(values)
    if ":" in (name := str(values.get("env.name"))) and not values.get("env.code_dir"):
        values["env.code_dir"] = home(name)
    for key in _PATHS:
        if key == "model.name" and values.get("model.url"):
            continue
        if (text := values.get(key)) and isinstance(text, str) and text != "expert":
            path = storage.locate(text)
            if isinstance(path, Path):
                if key not in ("model.name", "proplay.embedder") or path.is_dir():  # Or a hub id.
                    values[key] = str(path.resolve())
            elif key in ("init_from", "data.demonstrations"):
                values[key] = str(path)
            else:
                raise UserError(f"{key} cannot be in a bucket. Copy {text} to a local folder.")
    return values


def model_folder(config: ConfigDict) -> Path | None:
    """Returns None for a preset, a hub id or a server, and refuses a folder that is not there."""
    if config.model.url:
        checked_url(config.model.url)
        return None
    return None if config.model.name in PRESETS else local_folder(config.model.name)


def learns_demonstrations(config: ConfigDict) -> bool:
    """Whether weights, or a new vocabulary, are made from `data.episodes` of them."""
    return trains(config) or (config.model.name in PRESETS and not config.init_from)


def open_env(config: ConfigDict, splits: Iterable[str]) -> Environment:
    """Returns the environment, once every task of `splits` is known to start."""
    env = make_env(config.env.name, **_env_options(config.env))
    for split in dict.fromkeys(splits):
        if not env.tasks(split):
            raise UserError(f"The split {split!r} of {env.name} has no tasks.")
        env.check(split)
    return env


@contextlib.contextmanager
def for_training(config: ConfigDict) -> Iterator[Environment]:
    """Yields the environment, once it is known to have all that the config asks of it."""
    model_folder(config)
    is_taught = learns_demonstrations(config) or config.prompting.examples
    splits = [*config.eval.splits, *(("tuning", "train") if is_taught else ())]
    with contextlib.closing(open_env(config, splits)) as env:
        if config.data.demonstrations == "expert":
            if is_taught:
                require_expert(config, env)
        elif config.method.name == "comap" and (
            config.reflection_init.replay or not env.has_expert
        ):
            replayable(read_demonstrations(config, env) or (), env)
        if config.rounds.labels == "expert" and not env.has_expert:
            raise UserError(f"{env.name} has no expert: set rounds.labels to hindsight or success.")
        yield env


def read_demonstrations(config: ConfigDict, env: Environment | None = None) -> list[Episode] | None:
    """Returns the user's own demonstrations, or None if the expert is to play them.

    They are checked against `env`, or else against an environment that is opened for that.
    """
    if (source := config.data.demonstrations) == "expert":
        return None
    with contextlib.nullcontext(env) if env else contextlib.closing(open_env(config, ())) as env:
        episodes = training_episodes(*admission(config, env))
    if not any(not step.random for episode in episodes for step in episode.steps):
        raise UserError(f"{source} holds no step to imitate.")
    return episodes


def admission(
    config: ConfigDict, env: Environment
) -> tuple[storage.Location, Environment, float | None, bool]:
    data = config.data
    return storage.locate(data.demonstrations), env, data.min_reward, data.unlisted


def fingerprints(config: ConfigDict, env: Environment, training: bool) -> dict[str, str]:
    """Identifies what a run stands on by its contents, since paths may change."""
    found = {"game rules": _digest([env.instruction.encode()]), **model_fingerprint(config)}
    if data := env.fingerprint():
        found[_GAME_DATA] = data
    if training:
        found["training tasks"] = tasks_hash(env.tasks("train"))
        if episodes := read_demonstrations(config, env):
            found["demonstrations"] = _digest(repr(episode).encode() for episode in episodes)
    return found


def model_fingerprint(config: ConfigDict) -> dict[str, str]:
    """Empty for a preset, and for a hub id, which its revision identifies."""
    if not (folder := model_folder(config)):
        return {}
    return {"model weights": _digest(map(_last_megabyte, sorted(folder.glob("*.safetensors"))))}


def check_unchanged(workdir: Workdir, found: Mapping[str, str]) -> None:
    """Refuses to go on with a run whose games, model or demonstrations are other ones now."""
    stored = workdir.read_manifest()["fingerprints"] if workdir.holds_run else found
    stored = {_GAME_DATA: found.get(_GAME_DATA, ""), **stored}  # Not every run has this one.
    if changed := [name for name in found if found[name] != stored.get(name)]:
        raise UserError(f"The run in {workdir.path} began with other {' and '.join(changed)}.")


def require_comap(config: ConfigDict, feature: str) -> None:
    if config.method.name != "comap":
        raise UserError(f"{feature} is for COMAP, and method.name is {config.method.name}.")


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
    """Returns the run and the stage that `init_from` names, if this run can go on from it."""
    path = storage.locate(config.init_from)
    is_stage = path.parent.name == "checkpoints"
    workdir = Workdir(path.parent.parent if is_stage else path)
    theirs = workdir.read_config()
    stage = finished_stage(workdir, path.name if is_stage else None)
    if stage == "calibration":  # It changed no weight, and this run chooses its own gate.
        stage = workdir.finished_stages()[-2]

    keys = list(_INHERITED)
    if config.model.name in PRESETS:  # Its vocabulary is one environment's.
        keys.append("env.name")
    if config.method.name in PROMPTING:  # It takes any method's weights, and none of its stages.
        keys.append("model.url")
    elif stage.startswith("round_"):  # Results name one source of labels for all their rounds.
        keys += "rounds.labels", "rounds.judge", "method.name"
    elif stage != "warm_start" or theirs.method.name in PROMPTING:
        keys.append("method.name")
    for key in keys:
        if theirs[key] != config[key]:
            raise UserError(f"init_from has {key} = {theirs[key]!r}, not {config[key]!r}.")
    if config.method.name == "role_agent" and config.role_agent.horizon != 0:
        _check_predicts(config, theirs)
    return workdir, stage


def _check_predicts(ours: ConfigDict, theirs: ConfigDict) -> None:
    """With `warm_start.joint`, Role-Agent has its policy write the game's turns unasked."""
    has_learned = theirs.warm_start.joint and theirs.method.name in _JOINT
    if ours.warm_start.joint and not has_learned:
        raise UserError(
            "warm_start.joint is set, but the policy of init_from has not learned the game's "
            "turns. Start from one that has, unset that, or set role_agent.horizon to 0."
        )


def _env_options(settings: ConfigDict) -> dict[str, object]:
    """Every key of `env` that is set is an argument of the environment."""
    options = {key: value for key, value in settings.items() if value is not None}
    for key in "name", "max_steps", "options":
        if (key, settings.name) != ("max_steps", "agentgym"):  # Its server has a limit of its own.
            options.pop(key, None)
    try:
        further = msgspec.json.decode(settings.options or "{}", type=dict[str, object])
    except msgspec.DecodeError as error:
        raise UserError(
            f'env.options must be a JSON object, like {{"size": 3}}: {error}'
        ) from error
    for key in further:
        if key in settings and key not in ("max_steps", "options"):  # Those two are not passed on.
            raise UserError(f"env.options cannot hold {key!r}: set it with --config.env.{key}.")
    return options | further


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _last_megabyte(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**20, 0))
        return file.read()
