"""Reads an export back: the record beside each role's weights, and the method around them."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from comap_jax import migrations, storage
from comap_jax.config import differences, merge, resolve
from comap_jax.core import POLICY, WORLD_MODEL, Method, RoleParams
from comap_jax.envs import Environment
from comap_jax.errors import UserError, explained
from comap_jax.model import huggingface
from comap_jax.runner import build, trust
from comap_jax.schema import Config
from comap_jax.types import Record

FORMAT_VERSION = 2
RECORD = "comap_jax.json"
_OF_THE_RUNS_MACHINE = {
    **dict.fromkeys(("mesh.data", "mesh.fsdp", "mesh.tensor", "init_from")),
    **{"data.demonstrations": "expert", "env.imagined": False, "env.world_model": None},
}


class _Required(msgspec.Struct):
    format_version: int
    role: str
    stage: str
    config: dict[str, Any]
    memory: dict[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class Exported:
    """One role's folder."""

    folder: Path
    record: Record

    @classmethod
    def find(cls, path: str) -> Self | None:
        """Takes a role's folder, or an export's world model or else policy. None if it is none."""
        if not isinstance(root := storage.locate(path), Path):
            return None
        with explained(f"Cannot read {root}"):
            folders = root.absolute(), root.absolute() / WORLD_MODEL, root.absolute() / POLICY
            folder = next((each for each in folders if (each / RECORD).exists()), None)
            return cls(folder, _read(folder / RECORD)) if folder else None

    def config(self, named: Mapping[str, Any]) -> Config:
        """The user may set runtime keys, and switch `prompt.condense` off to do that themselves."""
        values = migrations.current_config(self.record) | _OF_THE_RUNS_MACHINE
        trust.require(merge(values, named), merge(named), only="method")
        config = resolve(values, named)
        free = {key: config.values[key] for key in ("method.code_dir", "prompt.condense")}
        if changes := differences(resolve(values, free), config):
            raise UserError(f"The export in {self.folder} cannot be changed: {changes[0]}.")
        return config

    def reopen(self, config: Config, env: Environment) -> tuple[Method, RoleParams]:
        """Adapters are merged into the weights, where only float32 keeps them."""
        whole = {"model.name": str(self.folder), "model.lora_rank": 0, "model.dtype": "float32"}
        checkpoint = huggingface.locate(str(self.folder))
        method, params, _ = build.build_method(resolve(config, whole), env, checkpoint, None)
        method.harness.stage, method.memory = self.record["stage"], self.record.get("memory", {})
        return method, params


def _read(file: Path) -> Record:
    try:
        record = json.loads(file.read_bytes())
        version = msgspec.convert(record, _Required).format_version
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"{file} is damaged: {error}") from error
    if not 1 <= version <= FORMAT_VERSION:
        raise UserError(
            f"{file} has format version {version}, and this release reads 1 to {FORMAT_VERSION}."
        )
    if version == 1:  # It holds every key of its day, and this one came with the second version.
        record["config_version"] = 2 if "watch" in record["config"].get("eval", ()) else 1
    return record
