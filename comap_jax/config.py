"""Builds a config from the shared sections and those that the methods declare, and checks it."""

import ast
import contextlib
import difflib
import functools
import os
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from ml_collections import ConfigDict

from comap_jax import methods, plugins, storage
from comap_jax.core import Method
from comap_jax.data.demonstrations import REWARD_ALONE
from comap_jax.errors import UserError, unknown
from comap_jax.model.architecture import PRESETS
from comap_jax.openai_client import checked_url, request_options
from comap_jax.schema import SHARED_KEYS, Config, Key, SharedConfig, keys_of
from comap_jax.types import Flag, flatten, nest
from comap_jax.workdir import STAGE_NAME

Layer: TypeAlias = Config | ConfigDict | Mapping[str, Any]


def default_config(
    method: str | None = None, code_dir: str | None = None, base: ConfigDict | None = None
) -> ConfigDict:
    """Returns a config for a file to change. It is locked: a misspelt key is an error.

    Args:
        method: Becomes `method.name`. A plug-in, given as `module:Class`, adds its own sections.
        code_dir: The folder of that module, if it is neither installed nor in the current one.
        base: A config whose values take the place of the defaults, such as a shipped one.
    """
    named = {"method.name": method, "method.code_dir": code_dir} if method else {}
    values = merge(base or {}, named)
    keys = _built_in_keys() | _own_keys(_method(values))
    return ConfigDict(nest({name: key.default for name, key in keys.items()} | values)).lock()


def merge(*layers: Layer) -> dict[str, Any]:
    """Lays values over one another, by dotted key. It imports no plug-in."""
    merged: dict[str, Any] = {}
    for layer in layers:
        values = dict(layer.values if isinstance(layer, Config) else flatten(layer))
        for section in "env", "method":
            naming = plugins.naming_key(values, section)
            if naming and not values.get(f"{section}.code_dir"):
                values[f"{section}.code_dir"] = plugins.home(str(values[naming]))
        if values.get("env.name") == "imagined" and "env.name" in merged:
            values |= {"env.name": merged["env.name"], "env.imagined": True}
        earlier = str(merged.get("method.name"))
        if ":" in earlier and values.get("method.name", earlier) != earlier:
            merged = {key: value for key, value in merged.items() if key in _built_in_keys()}
        merged |= values
    return merged


def resolve(*layers: Layer) -> Config:
    """Lays values over the defaults, in order, checks them, and makes their paths absolute."""
    given = merge(*layers)
    method = _method(given)
    own = SHARED_KEYS | _own_keys(method)
    keys = _built_in_keys() | own
    values = {name: key.default for name, key in keys.items()}
    for name, value in given.items():
        values[name] = _converted(name, keys.get(name) or _refuse(name, keys), value)
    if values["data.demonstrations"] == "none":  # In a config file, as on the command line.
        values["data.demonstrations"] = None
    for name in own:
        if "path" in own[name].marks and not (name == "model.name" and values["model.url"]):
            values[name] = _absolute(name, own[name], values[name])

    with plugins.explained(f"{values['method.name']} refuses its keys"):
        sections = {name: _build(c(), values, f"{name}.") for name, c in method.all_sections()}
    shared = msgspec.structs.asdict(_build(SharedConfig(), values))
    shared |= {name: sections.pop(name) for name in shared.keys() & sections.keys()}
    config = Config(**shared, values=values, keys=own, sections=sections)
    _check(config, method)
    return config


def differences(stored: Config, new: Config) -> list[str]:
    """Describes how two configs differ in the keys that define a run."""
    names, theirs, ours = stored.defining_keys(), stored.values, new.values
    if bool(stored.model.url) != bool(new.model.url):  # A server may move, but not come or go.
        names.append("model.url")

    def has_moved(name: str) -> bool:
        """Such files are compared by their contents, when they are opened."""
        is_file = "fingerprinted" in stored.keys[name].marks
        return is_file and all(os.path.isabs(each.get(name) or "") for each in (theirs, ours))

    return [
        f"{name} is {theirs[name]!r} there and {ours.get(name)!r} here"
        for name in names
        if theirs[name] != ours.get(name) and not has_moved(name)
    ]


def method_of(config: Config) -> type[Method]:
    return methods.load(config.method.name, config.method.code_dir)


def _method(values: Mapping[str, Any]) -> type[Method]:
    keys = {name: SHARED_KEYS[name] for name in ("method.name", "method.code_dir")}
    return methods.load(
        *(_converted(k, key, values.get(k, key.default)) for k, key in keys.items())
    )


def _own_keys(method: type[Method]) -> dict[str, Key]:
    sections = (keys_of(kind(), f"{name}.") for name, kind in method.all_sections())
    return {name: key for keys in sections for name, key in keys.items()}


@functools.cache
def _built_in_keys() -> dict[str, Key]:
    """A config file may set any built-in method's keys, so that one file serves them all."""
    every = (_own_keys(methods.load(name)) for name in methods.names())
    return SHARED_KEYS | {name: key for keys in every for name, key in keys.items()}


def _build(defaults: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    fields = {
        name: _build(x, values, f"{prefix}{name}.")
        if isinstance(x, msgspec.Struct)
        else values[prefix + name]
        for name, x in msgspec.structs.asdict(defaults).items()
    }
    return type(defaults)(**fields)


def _check(config: Config, method: type[Method]) -> None:
    model, name, context = config.model, config.method.name, config.prompt.context_length
    if config.train.row_length < context:
        raise UserError(f"train.row_length must be at least prompt.context_length ({context}).")
    for key, built_in in _built_in_keys().items():  # A config file holds their defaults.
        if config.keys.get(key, built_in).default != built_in.default:
            raise UserError(f"{name} cannot change the default of {key}: set it in a config file.")
    stages = method.stages(config)
    if not 0 < len(stages) == len(set(filter(STAGE_NAME.fullmatch, stages))):
        raise UserError(f"{name} needs stages with different one-word names, not {stages!r}.")
    for ablation in sorted({*(config.method.ablations or ())} - {*method.ablations}):
        raise unknown(f"{name} ablation", ablation, method.ablations or ["(it has none)"])
    if config.data.demonstrations is None and method.uses_demonstrations(config):
        raise UserError(
            f"{name} needs demonstrations here, and data.demonstrations is none. "
            f"These learn from reward alone: {REWARD_ALONE}."
        )
    if config.env.name == "imagined":
        raise UserError(
            "env.name=imagined is a flag for a config that names the real game. "
            "In a config file, name that game and set env.imagined."
        )
    if config.env.world_model and not config.env.imagined:
        raise UserError("env.world_model is read only with env.name=imagined.")
    if model.url:
        checked_url(model.url)
        request_options(model.options, "model.options")
        if roles := method.trained_roles(config):
            raise UserError(f"{name} trains its {roles[0]}, so it cannot run on model.url.")
        if config.init_from:
            raise UserError("With model.url the weights are the server's: leave out init_from.")
    if model.from_scratch and model.name not in PRESETS:
        raise unknown("preset", model.name, PRESETS)
    if model.from_scratch and model.lora_rank:
        raise UserError("A model from scratch trains every weight: set model.lora_rank to 0.")


def _refuse(name: str, keys: Mapping[str, Key]) -> typing.NoReturn:
    (nearest,) = difflib.get_close_matches(name, keys, n=1, cutoff=0)
    raise UserError(f"Unknown config key {name!r}. Did you mean {nearest!r}?")


def _converted(name: str, key: Key, value: Any) -> Any:
    for candidate in _readings(str(value)) if isinstance(value, Flag) else [value]:
        with contextlib.suppress(msgspec.ValidationError, TypeError):
            found = msgspec.convert(candidate, key.type)
            is_names = isinstance(found, tuple) and all(isinstance(x, str) for x in found)
            if not is_names or len(set(found)) == len(found):
                return found
    raise UserError(f"{name} must be {describe(key)}, not {value!r}.")


def _readings(text: str) -> Iterator[Any]:
    """Yields what a flag may mean: nothing, a Python literal, plain text, or a comma list."""
    if text.lower() in ("", "none"):
        yield None
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        literal = ast.literal_eval(text.capitalize() if text.isalpha() else text)
        yield from () if isinstance(literal, str) else (literal, [literal])
    yield text
    yield [name for part in text.strip("()[] ").split(",") if (name := part.strip("'\" "))]


def describe(key: Key) -> str:
    """Says in words which values a key takes."""
    for mark in key.marks:
        if isinstance(mark, msgspec.Meta) and mark.description:
            return mark.description
        if typing.get_origin(mark) is Literal:
            return " or ".join(map(str, typing.get_args(mark)))
    name = getattr(key.type, "__name__", key.type)
    return "true or false" if bool in key.marks else f"of type {name}"


def _absolute(name: str, key: Key, text: str | None) -> str | None:
    """A stored path must be the same from any folder."""
    if text is None or text == key.default:
        return text
    if isinstance(path := storage.locate(text), Path):
        return text if "hub" in key.marks and not path.is_dir() else str(path.resolve())
    if "local" in key.marks:
        raise UserError(f"{name} cannot be in a bucket. Copy {text} to a local folder.")
    return str(path)
