"""Opens and checks what a run is given, before any model is loaded."""

import contextlib
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from comap_jax import storage
from comap_jax.config import method_of
from comap_jax.data.demonstrations import require_expert
from comap_jax.data.episodes import Episode
from comap_jax.data.importing.admission import training_episodes
from comap_jax.data.tasks import tasks_hash
from comap_jax.envs import Environment, make_env
from comap_jax.errors import UserError
from comap_jax.model.names import local_folder
from comap_jax.schema import Config, EnvConfig
from comap_jax.workdir import Workdir

_GAME_DATA = "game data"


def model_folder(config: Config) -> Path | None:
    """Returns None for a preset, a hub id or a server, and refuses a folder that is not there."""
    return (
        None if config.model.url or config.model.from_scratch else local_folder(config.model.name)
    )


def learns_demonstrations(config: Config) -> bool:
    """Whether weights, or a new vocabulary, are made from `data.episodes` of them."""
    return bool(method_of(config).trained_roles(config)) or _is_random(config)


def open_env(config: Config, splits: Iterable[str]) -> Environment:
    """Returns the environment, once every task of `splits` is known to start."""
    env = make_env(config.env.name, **env_options(config.env))
    for split in dict.fromkeys(splits):
        if not env.tasks(split):
            raise UserError(f"The split {split!r} of {env.name} has no tasks.")
        env.check(split)
    return env


@contextlib.contextmanager
def for_training(config: Config) -> Iterator[Environment]:
    """Yields the environment, once it is known to have all that the config asks of it."""
    model_folder(config)
    method = method_of(config)
    is_taught = learns_demonstrations(config) or method.uses_demonstrations(config)
    splits = [*config.eval.splits, *(("tuning", "train") if is_taught else ())]
    with contextlib.closing(open_env(config, splits)) as env:
        needs_expert = is_taught and config.data.demonstrations == "expert"
        if needs_expert and (env.has_expert or not _stays_random(config)):
            require_expert(config, env)
        method.validate(config, env)
        if is_taught and config.data.demonstrations is None and _is_random(config):
            print(
                f"warning: {config.model.name} has random weights and no demonstrations, so it "
                "will hardly write an action to reward. Set model.name to a pretrained model.",
                file=sys.stderr,
            )
        yield env


def read_demonstrations(config: Config, env: Environment | None = None) -> list[Episode] | None:
    """Returns the user's own demonstrations, or None if the config names no file of them.

    They are checked against `env`, or else against an environment that is opened for that.
    """
    if (source := config.data.demonstrations) in ("expert", None):
        return None
    with contextlib.nullcontext(env) if env else contextlib.closing(open_env(config, ())) as env:
        episodes = training_episodes(*admission(config, env))
        if not any(not step.random for episode in episodes for step in episode.steps):
            raise UserError(f"{source} holds no step to imitate.")
        method_of(config).validate_demonstrations(config, env, episodes)
    return episodes


def admission(
    config: Config, env: Environment
) -> tuple[storage.Location, Environment, float | None, bool]:
    data = config.data
    return storage.locate(str(data.demonstrations)), env, data.min_reward, data.unlisted


def fingerprints(config: Config, env: Environment, training: bool) -> dict[str, str]:
    """Identifies what a run stands on by its contents, since paths may change."""
    found = {"game rules": _digest([env.instruction.encode()]), **model_fingerprint(config)}
    if data := env.fingerprint():
        found[_GAME_DATA] = data
    if training:
        found["training tasks"] = tasks_hash(env.tasks("train"))
        if episodes := read_demonstrations(config, env):
            found["demonstrations"] = _digest(repr(episode).encode() for episode in episodes)
    return found


def model_fingerprint(config: Config) -> dict[str, str]:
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


def env_options(settings: EnvConfig) -> dict[str, object]:
    """Every key of `env` that is set is an argument of the environment."""
    options = {
        key: value for key, value in msgspec.structs.asdict(settings).items() if value is not None
    }
    for key in "name", "max_steps", "options", "imagined", "world_model":
        if (key, settings.name) != ("max_steps", "agentgym"):  # Its server has a limit of its own.
            options.pop(key, None)
    try:
        further = msgspec.json.decode(settings.options or "{}", type=dict[str, object])
    except msgspec.DecodeError as error:
        raise UserError(
            f'env.options must be a JSON object, like {{"size": 3}}: {error}'
        ) from error
    for key in further:
        if hasattr(settings, key) and key not in (
            "max_steps",
            "options",
        ):  # Those two are not passed on.
            raise UserError(f"env.options cannot hold {key!r}: set it with --config.env.{key}.")
    return options | further


def _stays_random(config: Config) -> bool:
    """Such weights can use no demonstration. With no expert, their vocabulary is bytes."""
    return _is_random(config) and not method_of(config).trained_roles(config)


def _is_random(config: Config) -> bool:
    return config.model.from_scratch and not config.init_from


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _last_megabyte(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**20, 0))
        return file.read()
