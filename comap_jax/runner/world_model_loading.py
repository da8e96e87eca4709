"""Opens the world model of a run or of an export, with as little else as it can."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from comap_jax.config import merge, method_of
from comap_jax.core import POLICY, WORLD_MODEL, ImaginingMethod
from comap_jax.envs import Environment
from comap_jax.errors import UserError
from comap_jax.runner import arguments, inputs, loop, stored, trust, wording
from comap_jax.runner.exported import Exported
from comap_jax.runner.world_model import InteractiveWorldModel, no_world_model
from comap_jax.schema import Config
from comap_jax.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class StoredWorldModel:
    """A world model that has been found and checked. Its weights are not read yet."""

    source: Workdir | Exported
    config: Config
    stage: str
    named: Mapping[str, Any]

    @classmethod
    def find(cls, path: str, stage: str | None, named: Mapping[str, Any]) -> Self:
        if export := Exported.find(path):
            config, role = export.config(named), export.record["role"]
            if role != (needed := _role(config)):
                raise UserError(f"{export.folder} holds the {role}. Give the export's {needed}.")
            if stage not in (None, export.record["stage"]):
                raise UserError(f"{path} holds {export.record['stage']} alone, not {stage!r}.")
            return cls(export, config, export.record["stage"], named)
        if not (workdir := Workdir(path)).holds_run:
            raise UserError(f"{workdir.path} holds neither a run nor an export.")
        _role(config := stored.stored_config(workdir, named, only="method"))
        trust.require(config.values, merge(named), only="model")
        return cls(workdir, config, workdir.chosen_stage(stage), named)

    def load(self, env: Environment | None = None) -> InteractiveWorldModel:
        """`env` is the caller's own, and words the prompts. Else no game is opened if none need."""
        source, config = self.source, self.config
        with contextlib.ExitStack() as on_failure:
            resources = on_failure.enter_context(contextlib.ExitStack())
            env = env or resources.enter_context(contextlib.closing(self._env()))
            if isinstance(source, Workdir):
                inputs.check_unchanged(source, wording.fingerprint(config, env))
                method, params = loop.reopen(config, env, source, self.stage)
            else:
                method, params = source.reopen(config, env)
            model = InteractiveWorldModel(method, params, resources)
            on_failure.pop_all()
        return model

    def _env(self) -> Environment:
        source, config = self.source, self.config
        record = source.read_manifest() if isinstance(source, Workdir) else source.record
        if env := wording.text_only(config, wording.find(config, record, self.named)):
            return env
        try:
            return wording.open_trusted(config, self.named)
        except UserError as error:
            if isinstance(source, Workdir):
                raise
            raise UserError(
                f"{error}\nIts code is needed only to condense observations. To give condensed "
                'ones instead, pass overrides={"prompt.condense": False}.'
            ) from error


def load_world_model(path: Any, stage: Any, overrides: Any) -> InteractiveWorldModel:
    return StoredWorldModel.find(*arguments.source(path, stage, overrides)).load()


def _role(config: Config) -> str:
    """Returns whose weights imagine. A user's own method may prompt its policy to."""
    method = method_of(config)
    if WORLD_MODEL in method.roles(config):
        return WORLD_MODEL
    if issubclass(method, ImaginingMethod) or ":" in config.method.name:
        return POLICY
    raise no_world_model(config.method.name)
