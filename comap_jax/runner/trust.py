"""Consent to the code that a run imports and the addresses that it sends keys to.

A stored config is data, and may be anyone's. What it names is used only once this user has named
it too. That consent is kept in the user's own state folder, where no workdir can bring it along.
"""

import contextlib
import hashlib
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import platformdirs

from comap_jax import storage
from comap_jax.errors import UserError, printable
from comap_jax.plugins import home, naming_key

ADDRESSES = "model.url", "env.url", "env.simulator_url", "env.judge_url", "skills.writer_url"


class _Use(NamedTuple):
    """Something that a config would do, and the settings that name it."""

    purpose: str
    settings: dict[str, str]

    @property
    def record(self) -> Path:
        name = hashlib.sha256(ascii(self.purpose).encode()).hexdigest()
        return platformdirs.user_state_path("comap_jax") / "trusted" / name


def require(values: Mapping[str, Any], named: Mapping[str, Any], only: str = "") -> None:
    """Refuses code and addresses that are neither among the `named` values nor named earlier.

    Args:
        values: A config, by dotted key.
        named: The part of it that the user has just given.
        only: If not empty, the one section whose code will be used.
    """
    values = {key: value for key, value in values.items() if key.startswith(only)}
    uses = [
        use
        for use in _uses(values)
        if all(not _names(named.get(key), value) for key, value in use.settings.items())
        and not use.record.is_file()
    ]
    if uses:
        flags = [f"--config.{key}={value}" for use in uses for key, value in use.settings.items()]
        raise UserError(
            printable(
                f"This run would {' and '.join(use.purpose for use in uses)}, and you have not "
                f"named that before. If you trust it, add once: {shlex.join(flags)}\n"
                "In Python, give those keys in `overrides`."
            )
        )
    record(values)


def record(values: Mapping[str, Any]) -> None:
    """Remembers that this user has named the config's code and addresses."""
    for use in _uses(values):
        with contextlib.suppress(OSError):  # Without a home to write to, it is named each time.
            if not use.record.is_file():
                storage.replace(use.record, f"{use.purpose!a}\n".encode())


def _names(given: object, value: str) -> bool:
    return given == value or (bool(given) and str(Path(str(given)).expanduser().resolve()) == value)


def _uses(values: Mapping[str, Any]) -> Iterator[_Use]:
    for section in "env", "method":
        if key := naming_key(values, section):
            name, code_dir = str(values[key]), f"{section}.code_dir"
            folder = home(name, values.get(code_dir))
            settings = {key: name} | ({code_dir: folder} if folder else {})
            yield _Use(f"run {name} from {folder or 'the installed packages'}", settings)
    if values.get("env.name") == "webshop" and (options := values.get("env.options")):
        with contextlib.suppress(msgspec.DecodeError):  # The environment refuses those.
            if tagger := msgspec.json.decode(options, type=dict[str, object]).get("tagger"):
                yield _Use(f"load the spaCy pipeline {tagger}", {"env.options": options})
    for key in ADDRESSES:
        if url := values.get(key):
            yield _Use(f"send requests and your keys to {url}", {key: str(url)})
