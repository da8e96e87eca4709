"""Builds a config from the table in `keys.py`, checks it, and answers questions about it."""

import ast
import difflib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict, config_dict

from comap_jax.chat_server import request_options
from comap_jax.errors import UserError, unknown
from comap_jax.keys import *  # noqa: F403  # The table's names can be imported from here too.
from comap_jax.keys import ABLATIONS, FLAG, KEYS, METHODS, PRESETS, PROMPTING, READERS, Key


def default_config() -> ConfigDict:
    """Returns the defaults, locked: assigning to a misspelt key is an error."""
    config = ConfigDict()
    for name, key in KEYS.items():
        *sections, last = name.split(".")
        section = config
        for part in sections:
            if part not in section:
                section[part] = ConfigDict()
            section = section[part]
        unset = key.default is None
        section[last] = config_dict.placeholder(key.kind.type) if unset else key.default
    return config.lock()


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value with its dotted key."""
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def parse_value(name: str, text: str) -> Any:
    """Reads a value as typed on a command line. `resolve` says whether it is allowed."""
    key = _key(name)
    if key.default is None and text.lower() in ("", "none"):
        return None
    if key.kind.type is str:
        return text
    if key.kind.type is tuple:
        return tuple(filter(None, (part.strip("'\" ") for part in text.strip("()[] ").split(","))))
    try:
        return ast.literal_eval(text.capitalize() if key.kind is FLAG else text)
    except (ValueError, SyntaxError):
        return text


def resolve(*layers: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """Lays values over the defaults, in order, and checks them."""
    config = default_config()
    for name, value in {k: v for layer in layers for k, v in flatten(layer)}.items():
        config.update_from_flattened_dict({name: _checked(name, value)})

    train, context = config.train, config.prompt.context_length
    if train.row_length < context:
        raise UserError(f"train.row_length must be at least prompt.context_length ({context}).")
    for name in ("block", "loss_chunk"):
        if train.row_length % train[name]:
            raise UserError(f"train.{name} must divide train.row_length ({train.row_length}).")
    if train.row_step and (train.row_length % train.row_step or train.row_step % train.block):
        raise UserError(
            "train.row_step must divide train.row_length and be a multiple of train.block."
        )
    _check_ablations(config.method)
    _check_proplay(config.proplay)
    if config.method.name == "role_agent":
        _check_revisits(config.role_agent, config.rl.tasks)
    if config.model.url:
        _check_served(config)
    if config.model.name.startswith("scratch-"):
        if config.model.name not in PRESETS:
            raise unknown("preset", config.model.name, PRESETS)
        if config.model.lora_rank:
            raise UserError("A model from scratch trains every weight: set model.lora_rank to 0.")
        if config.method.name == "wkm" and config.wkm.writer == "model":
            raise UserError("A model from scratch cannot write knowledge: set wkm.writer to rule.")
        if config.method.name == "role_agent":
            _check_role_agent_from_scratch(config)
    return config


def defines_run(name: str, config: ConfigDict) -> bool:
    """Whether a key is neither a runtime key nor of a section that only other methods read."""
    if name in ("train.rows", "train.row_length"):
        return config.train.fill_rows
    readers = READERS.get(name.split(".")[0], METHODS)
    return not KEYS[name].runtime and config.method.name in readers


def differences(stored: ConfigDict, new: ConfigDict) -> list[str]:
    """Describes how two configs differ in the keys that define a run."""
    names = [name for name in KEYS if defines_run(name, stored)]
    if bool(stored.model.url) != bool(new.model.url):  # A server may move, but not come or go.
        names.append("model.url")
    for name in "model.name", "data.demonstrations", "proplay.embedder":
        if name in names and os.path.isabs(stored[name]) and os.path.isabs(new[name]):
            names.remove(name)  # Files may move. Their contents are compared when they are opened.
    return [
        f"{name} is {stored[name]!r} there and {new[name]!r} here"
        for name in names
        if stored[name] != new[name]
    ]


def shapes_warm_start(name: str) -> bool:
    """Whether every method's warm start may depend on this key. Its own keys are its own affair."""
    shared = "seed", "init_from", "env", "model", "data", "prompt", "warm_start", "optimizer"
    sampling = "rollout.temperature", "rollout.top_p"
    return name in sampling or name.split(".")[0] in (*shared, "train")


def trains(config: ConfigDict) -> bool:
    """Whether the method has weights to train: its policy, or a world model for a frozen one."""
    if config.method.name in ("imagine_and_act", "rap", "itp_i"):
        usual = "prompted" if config.model.url else "trained"
        return (config.prompting.world_model or usual) == "trained"
    return config.method.name not in PROMPTING


def searches(config: ConfigDict) -> bool:
    """Whether COMAP tries candidates. It is the action gate that tells a good one."""
    return config.lookahead.candidates > 0 and not ablated(config.method, "no_action_gate")


def calibrates(config: ConfigDict) -> bool:
    """Whether COMAP ends by choosing its action gate's thresholds."""
    gateless = ablated(config.method, "no_reflection", "no_action_gate")
    return config.calibration.tasks > 0 and not gateless


def _check_revisits(settings: ConfigDict, tasks: int) -> None:
    if settings.analysis != "off" and settings.revisits and not round(settings.revisits * tasks):
        raise UserError(
            f"role_agent.revisits ({settings.revisits}) of rl.tasks ({tasks}) rounds to no task, "
            "so the analyses would change nothing. Raise either, or set role_agent.analysis to off."
        )


def _check_role_agent_from_scratch(config: ConfigDict) -> None:
    if config.role_agent.analysis == "model":
        raise UserError(
            "A model from scratch cannot write an analysis: set role_agent.analysis to rule or off."
        )
    if config.role_agent.horizon != 0 and not config.warm_start.joint:
        raise UserError(
            "A model from scratch predicts nothing unless it has learned to: set warm_start.joint, "
            "or set role_agent.horizon to 0."
        )


def _check_served(config: ConfigDict) -> None:
    if (name := config.method.name) not in PROMPTING:
        raise UserError(
            f"{name} trains its model, so it cannot run on model.url. "
            f"These can: {', '.join(PROMPTING)}."
        )
    if trains(config):
        raise UserError("With model.url nothing is trained: set prompting.world_model to prompted.")
    if config.init_from:
        raise UserError("With model.url the weights are the server's: leave out init_from.")
    request_options(config.model.options, "model.options")


def ablated(method: ConfigDict, *names: str) -> bool:
    """Whether the config's `method` section has any of these ablations."""
    assert set(names) <= set(ABLATIONS)
    return not set(names).isdisjoint(method.ablations or ())


def _check_ablations(method: ConfigDict) -> None:
    names = set(method.ablations or ())
    for name in sorted(names.difference(ABLATIONS)):
        raise unknown("ablation", name, ABLATIONS)
    if names and method.name != "comap":
        raise UserError(f"method.ablations are COMAP's, and method.name is {method.name}.")
    for pair in {"always_imagined", "always_real"}, {"no_distillation", "distillation_control"}:
        if pair <= names:
            raise UserError(f"method.ablations cannot hold both {' and '.join(sorted(pair))}.")


def _check_proplay(settings: ConfigDict) -> None:
    for name in "failure_tokens", "success_tokens":
        if 0 < settings[name] < settings.summary_tokens:
            raise UserError(
                f"proplay.{name} must be 0, or at least proplay.summary_tokens "
                f"({settings.summary_tokens})."
            )


def _key(name: str) -> Key:
    if name not in KEYS:
        (nearest,) = difflib.get_close_matches(name, KEYS, n=1, cutoff=0)
        section = nearest.rpartition(".")[0]
        raise unknown("config key", name, [k for k in KEYS if k.rpartition(".")[0] == section])
    return KEYS[name]


def _checked(name: str, value: Any) -> Any:
    key = _key(name)
    if value is None and key.default is None:
        return None
    if (type(value), key.kind.type) in ((int, float), (list, tuple)):
        value = key.kind.type(value)
    if type(value) is not key.kind.type or not key.kind.allows(value):
        raise UserError(f"{name} must be {key.kind.words}, not {value!r}.")
    return value
