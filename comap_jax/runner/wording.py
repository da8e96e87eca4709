"""What prompts need of an environment, its instruction and its condensing, without its games."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from comap_jax.config import merge
from comap_jax.envs import ENVIRONMENTS, Environment, Game, make_env
from comap_jax.errors import UserError
from comap_jax.runner import inputs, trust
from comap_jax.schema import Config, EnvConfig

_CONDENSING_MODULES = {
    "household": "rooms.language",
    "alfworld": "rooms.language",
    "plancraft": "plancraft.text",
    "scienceworld": "scienceworld.text",
    "toolbench": "toolbench.text",
    "webshop": "webshop.pages",
}
_GENERATED = "sokoban", "search_qa"  # They condense too, and open without files.


class Wording(msgspec.Struct, frozen=True):
    """What a run or an export stores of its environment."""

    instruction: str
    condenses: bool
    """Whether it has a `condense` of its own."""

    @classmethod
    def of(cls, env: Environment) -> "Wording":
        condense = getattr(getattr(env, "theirs", env), "condense", Environment.condense)
        own = getattr(condense, "__func__", condense) is not Environment.condense
        return cls(env.instruction, own)


class TextOnly(Environment):
    """An environment that words prompts, and has no task."""

    splits, max_steps, has_expert, lists_actions = (), 0, False, False

    def __init__(self, name: str, instruction: str, condense: Callable[[str], str] = str) -> None:
        self.name, self.instruction, self._condense = name, instruction, condense

    def condense(self, observation: str) -> str:
        return self._condense(observation)

    def tasks(self, split: str) -> list[str]:
        return []

    def start(self, task: str) -> Game:
        raise UserError(f"The games of {self.name} were not opened.")

    def is_rejection(self, observation: str) -> bool:
        return False


def find(config: Config, record: Mapping[str, Any], named: Mapping[str, Any]) -> Wording:
    """Returns the wording in a run's or an export's `record`, or else its environment's.

    That is opened only if its instruction depends on its files, options or server.
    """
    try:
        if stored := msgspec.convert(record.get("wording"), Wording | None):
            return stored
    except msgspec.ValidationError as error:
        raise UserError(f"The stored wording is damaged: {error}") from error
    if config.env.name in ENVIRONMENTS:
        module, name = ENVIRONMENTS[config.env.name]
        kind = getattr(importlib.import_module(module), name)
        if isinstance(instruction := getattr(kind, "instruction", None), str):
            return Wording(instruction, kind.condense is not Environment.condense)
    with contextlib.closing(open_trusted(config, named)) as env:
        return Wording.of(env)


def text_only(config: Config, wording: Wording) -> TextOnly | None:
    """Returns None if it takes the user's own code to condense an observation."""
    if not (config.prompt.condense and wording.condenses):
        return TextOnly(config.env.name, wording.instruction)
    condense = built_in_condense(config.env)
    return TextOnly(config.env.name, wording.instruction, condense) if condense else None


def built_in_condense(settings: EnvConfig) -> Callable[[str], str] | None:
    name = settings.game if settings.name == "agentgym" else settings.name
    if name in _GENERATED:
        return make_env(name).condense
    if name not in _CONDENSING_MODULES:
        return None
    condense = importlib.import_module(f"comap_jax.envs.{_CONDENSING_MODULES[name]}").condense
    is_brief = inputs.env_options(settings).get("brief")
    return functools.partial(condense, brief=True) if is_brief else condense


def fingerprint(config: Config, env: Environment) -> dict[str, str]:
    """Identifies the instruction as a run does, whatever games there are."""
    return inputs.fingerprints(config, TextOnly(env.name, env.instruction), training=False)


def open_trusted(config: Config, named: Mapping[str, Any]) -> Environment:
    """Opens a stored config's environment, if the user has named its code and its servers."""
    trust.require(config.values, merge(named), only="env")
    return inputs.open_env(config, splits=())
