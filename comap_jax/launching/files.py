"""The local files that a config names, and where cloud hosts find them."""

import os
from pathlib import Path
from typing import NamedTuple

from comap_jax.errors import UserError
from comap_jax.model.names import local_folder
from comap_jax.plugins import home, naming_key
from comap_jax.runner.inputs import env_options
from comap_jax.schema import Config, Key
from comap_jax.storage import gcs

MAX_GIB = 20
_CONTENTS = {
    "alfworld": ["json_2.1.1"],
    "scienceworld": ["train_indices.json", "max_steps.json"],
    "toolbench": ["**/G[123]_*.json*"],
    "webshop": ["items_shuffle*.json*", "items_ins_v2*.json*"],
}
"""What `env.data_dir` must hold."""


class Delivery(NamedTuple):
    """A plan for getting a config's local files to the cloud hosts."""

    copies: dict[str, Path]
    """The files to send, by their paths on the hosts."""
    settings: dict[str, str]
    """The values that point the config at them."""


def named(config: Config) -> dict[str, Path]:
    """Returns the paths that the run reads, by their keys."""
    env = config.env
    needs_files = env.name in ("webshop", "toolbench", "intercode_sql", "tau_bench")
    if not env.data_dir and (needs_files or env.scheme == "eto"):
        raise UserError(f"{env.name} needs its files. Name their folder in env.data_dir.")
    paths = {
        name: _folder(value) if "hub" in key.marks else value
        for name, key in config.keys.items()
        if "path" in key.marks and not name.endswith(".code_dir")
        if (value := config.values[name]) not in (None, key.default)
        if "hub" not in key.marks
        or (os.sep in value and (name != "model.name" or not config.model.url))
    }
    if env.name == "toolbench":
        paths["tools_dir"] = env_options(env).get("tools_dir")
    return {
        key: Path(path).expanduser().absolute()
        for key, path in paths.items()
        if path and not str(path).startswith(gcs.SCHEME)
    }


def require_present(config: Config, key: str, path: Path) -> None:
    if not path.exists():
        raise UserError(f"{key} is {path}, which does not exist.")
    for pattern in _CONTENTS.get(config.env.name, ()) if key == "env.data_dir" else ():
        if not any(path.glob(pattern)):
            raise UserError(f"env.data_dir, {path}, holds no {pattern} for {config.env.name}.")


def deliver(config: Config, checkout: Path, sends: bool, mounted: bool) -> Delivery:
    """Plans for hosts that have the checkout's package and `configs/`, and run in its root.

    Args:
        config: The run's, with absolute paths.
        checkout: The root here.
        sends: Whether other files can be sent along.
        mounted: Whether the hosts have files of their own, which cannot be checked from here.
    """
    delivery = Delivery({}, {})
    for section in "env", "method":
        delivery.settings.update(_code_folder(config, section, checkout, mounted))
    for key, path in named(config).items():
        if mounted and not (path.exists() and path.is_relative_to(Path.cwd())):
            continue
        require_present(config, key, path)
        if path.is_relative_to(checkout / "configs"):
            if key != "tools_dir":  # It is inside env.options, and stays as it was given.
                delivery.settings[key] = str(path.relative_to(checkout))
        elif sends and _may_move(config.keys.get(key)):
            delivery.settings[key] = f"files/{key}/{path.name}"
            delivery.copies[delivery.settings[key]] = path
        else:
            bucketed = key in ("init_from", "data.demonstrations", "env.world_model")
            place = "a bucket" if bucketed else "configs/, or to storage that they mount"
            raise UserError(f"The hosts will not find {key}, {path}. Copy it to {place}.")
    if sum(map(_size, delivery.copies.values())) > MAX_GIB * 2**30:
        listed = ", ".join(map(str, delivery.copies.values()))
        raise UserError(f"The files to send to the hosts pass the limit, {MAX_GIB} GiB: {listed}")
    return delivery


def _may_move(key: Key | None) -> bool:
    """Whether its path may differ from one start of a run to the next."""
    return key is not None and ("runtime" in key.marks or "fingerprinted" in key.marks)


def _code_folder(config: Config, section: str, checkout: Path, mounted: bool) -> dict[str, str]:
    """Refuses a user's environment or method whose module the hosts will not have."""
    key = naming_key(config.values, section)
    if not key or (name := config.values[key]).startswith("comap_jax."):
        return {}
    module = name.partition(":")[0]
    folder = home(name, config.values[f"{section}.code_dir"])
    if folder and Path(folder, *module.split(".")).is_relative_to(checkout / "configs"):
        return {f"{section}.code_dir": os.path.relpath(folder, checkout)}
    if mounted and not (folder and Path(folder).is_relative_to(Path.cwd())):
        return {}
    raise UserError(f"The hosts will not find the module {module}. Put it in configs/.")


def _folder(name: str) -> Path | None:
    """Returns None for a hub id. An absolute path may be one that only the hosts have."""
    return Path(name) if os.path.isabs(name) else local_folder(name)


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
