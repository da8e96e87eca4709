"""Consent to the code that a run imports and the addresses that it sends keys to.

A stored config is data, and may be anyone's. What it names is used only once this user has named
it too. That consent is kept in the user's own state folder, where no workdir can bring it along.
"""

import contextlib
import hashlib
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import platformdirs
from ml_collections import ConfigDict

from comap_jax import storage
from comap_jax.envs.custom.loading import home
from comap_jax.errors import UserError
from comap_jax.evaluation.summary import printable

_ADDRESSES = "model.url", "env.url", "env.simulator_url", "env.judge_url"


class _Use(NamedTuple):
    """Something that a config would do, and the settings that name it."""

    deed: str
    settings: dict[str, str]

    @property
    def record(self) -> Path:
        name = hashlib.sha256(ascii(self.deed).encode()).hexdigest()
        return platformdirs.user_state_path("comap_jax") / "trusted" / name


def require(config: ConfigDict, named: Mapping[str, object]) -> None:
    """Refuses code and addresses that are neither among the `named` values nor named earlier."""
    uses = [
        use
        for use in _uses(config)
        if all(named.get(key) != value for key, value in use.settings.items())
        and not use.record.is_file()
    ]
    if uses:
        flags = [f"--config.{key}={value}" for use in uses for key, value in use.settings.items()]
        raise UserError(
            printable(
                f"This run would {' and '.join(use.deed for use in uses)}, and you have not named "
                f"that before. If you trust it, add once: {shlex.join(flags)}\n"
                "In Python, give those keys in `overrides`."
            )
        )
    record(config)


def record(config: ConfigDict) -> None:
    """Remembers that this user has named the config's code and addresses."""
    for use in _uses(config):
        with contextlib.suppress(OSError):  # Without a home to write to, it is named each time.
            if not use.record.is_file():
                storage.replace(use.record, f"{use.deed!a}\n".encode())


def _uses(config: ConfigDict) -> Iterator[_Use]:
    if ":" in (name := config.env.name):
        folder = home(name, config.env.code_dir)
        settings = {"env.name": name, **({"env.code_dir": folder} if folder else {})}
        yield _Use(f"run {name} from {folder or 'the installed packages'}", settings)
    for key in _ADDRESSES:
        if url := config[key]:
            yield _Use(f"send requests and your keys to {url}", {key: url})
