"""The local files that a config names, and where cloud hosts find them."""

import os
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from comap_jax import bucket
from comap_jax.config import PRESETS
from comap_jax.envs.custom.loading import home
from comap_jax.errors import UserError
from comap_jax.model.names import local_folder
from comap_jax.modes.inputs import _env_options

MAX_GIB = 20
_CONTENTS = {
    "alfworld": ["json_2.1.1"],
    "scienceworld": ["train_indices.json", "max_steps.json"],
    "toolbench": ["**/G[123]_*.json*"],
    "webshop": ["items_shuffle*.json*", "items_ins_v2*.json*"],
}
"""What `env.data_dir` must hold."""
_SENDABLE = "env.data_dir", "env.cache_dir", "data.demonstrations", "model.name", "proplay.embedder"
"""The keys whose paths may differ from one start of a run to the next."""


class Delivery(NamedTuple):
    copies: dict[str, Path]
    """The files to send, by their paths on the hosts."""
    settings: dict[str, str]
    """The values that point the config at them."""


def named(config: ConfigDict) -> dict[str, Path]:
    """Returns the paths that the run reads, by their keys."""
    env = config.env
    if not env.data_dir and (env.name in ("webshop", "toolbench") or env.scheme == "eto"):
        raise UserError(f"{env.name} needs its files. Name their folder in env.data_dir.")
    paths = {key: config[key] for key in ("env.data_dir", "env.cache_dir", "init_from")}
    if config.data.demonstrations != "expert":
        paths["data.demonstrations"] = config.data.demonstrations
    if not config.model.url and config.model.name not in PRESETS:
        paths["model.name"] = _folder(config.model.name)
    if config.method.name == "proplay" and config.proplay.embedder != "words":
        paths["proplay.embedder"] = _folder(config.proplay.embedder)
    if env.name == "toolbench":
        paths["tools_dir"] = _env_options(env).get("tools_dir")
    return {
        key: Path(path).expanduser().absolute()
        for key, path in paths.items()
        if path and not str(path).startswith(bucket.SCHEME)
    }


def require_present(config: ConfigDict, key: str, path: Path) -> None:
    if not path.exists():
        raise UserError(f"{key} is {path}, which does not exist.")
    for pattern in _CONTENTS.get(config.env.name, ()) if key == "env.data_dir" else ():
        if not any(path.glob(pattern)):
            raise UserError(f"env.data_dir, {path}, holds no {pattern} for {config.env.name}.")


def deliver(config: ConfigDict, checkout: Path, sends: bool, mounted: bool) -> Delivery:
    """Plans for hosts that have the checkout's package and `configs/`, and run in its root.

    Args:
        config: The run's, with absolute paths.
        checkout: The root here.
        sends: Whether other files can be sent along.
        mounted: Whether the hosts have files of their own, which cannot be checked from here.
    """
    delivery = Delivery({}, _code_folder(config, checkout, mounted))
    for key, path in named(config).items():
        if mounted and not (path.exists() and path.is_relative_to(Path.cwd())):
            continue
        require_present(config, key, path)
        if path.is_relative_to(checkout / "configs"):
            if key != "tools_dir":  # It is inside env.options, and stays as it was given.
                delivery.settings[key] = str(path.relative_to(checkout))
        elif sends and key in _SENDABLE:
            delivery.settings[key] = f"files/{key}/{path.name}"
            delivery.copies[delivery.settings[key]] = path
        else:
            bucketed = key in ("init_from", "data.demonstrations")
            place = "a bucket" if bucketed else "configs/, or to storage that they mount"
            raise UserError(f"The hosts will not find {key}, {path}. Copy it to {place}.")
    if sum(map(_size, delivery.copies.values())) > MAX_GIB * 2**30:
        listed = ", ".join(map(str, delivery.copies.values()))
        raise UserError(f"The files to send to the hosts pass the limit, {MAX_GIB} GiB: {listed}")
    return delivery


def _code_folder(config: ConfigDict, checkout: Path, mounted: bool) -> dict[str, str]:
    """Refuses a user's environment whose module the hosts will not have."""
    module, is_own, _ = config.env.name.partition(":")
    if not is_own or module.startswith("comap_jax."):
        return {}
    folder = home(config.env.name, config.env.code_dir)
    if folder and Path(folder, *module.split(".")).is_relative_to(checkout / "configs"):
        return {"env.code_dir": os.path.relpath(folder, checkout)}
    if mounted and not (folder and Path(folder).is_relative_to(Path.cwd())):
        return {}
    raise UserError(f"The hosts will not find the module {module}. Put it in configs/.")


def _folder(name: str) -> Path | None:
    """Returns None for a hub id. An absolute path may be one that only the hosts have."""
    return Path(name) if os.path.isabs(name) else local_folder(name)


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
