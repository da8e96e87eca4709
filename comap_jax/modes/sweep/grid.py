"""Reads a sweep file, and resolves the config of each of its runs."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec

from comap_jax import methods as built_in
from comap_jax.config import Layer, merge, resolve
from comap_jax.configs.sweeps import shipped
from comap_jax.errors import UserError, unknown
from comap_jax.evaluation.comparison.sweeps import NAME
from comap_jax.runner import config_files
from comap_jax.schema import Config
from comap_jax.types import flatten

MAX_RUNS = 1000
COMPARISON = "comparison"
"""The folder of a sweep's tables, beside those of its environments."""
_SOME = msgspec.Meta(min_length=1)


class Sweep(msgspec.Struct, forbid_unknown_fields=True):
    """What a sweep file's `get_sweep()` returns, as a dict."""

    environments: Annotated[dict[str, str], _SOME]
    """A config file or a shipped name for each."""
    methods: Annotated[list[str], _SOME]
    """Methods, ablations, or other names, whose `method.name` is then among the settings."""
    seeds: Annotated[list[int], _SOME]
    settings: dict[str, Any] = {}
    """`KEY` is for every run, and `KEY@NAME` for those of one environment or method."""
    starts: dict[str, str] = {}
    """For a method, an earlier one whose warm start it takes, so that both start alike."""


class Planned(NamedTuple):
    """One run of a sweep: an environment, a method and a seed, with the resolved config."""

    environment: str
    method: str
    config: Config
    start: str | None = None
    """The run whose warm start it takes."""

    @property
    def name(self) -> str:
        """Also its folder, below the sweep's."""
        return f"{self.environment}/{self.method}/seed_{self.config.seed}"


def plan(source: str, overrides: Mapping[str, Any], only: Sequence[str] = ()) -> list[Planned]:
    """Returns the runs in order. `overrides` are settings on top of the file's."""
    path = config_files.locate("sweep", source, shipped())
    try:
        sweep = msgspec.convert(config_files.call(path, "sweep"), Sweep)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is not a sweep: {error}") from error
    layers = dict(flatten(sweep.settings)), overrides
    _check_names(sweep, [*only, *(k.partition("@")[2] for x in layers for k in x if "@" in k)])

    environments = [e for e in sweep.environments if e in only] or list(sweep.environments)
    methods = [method for method in sweep.methods if method in only] or sweep.methods
    seeds = [layer["seed"] for layer in layers if "seed" in layer][-1:] or sweep.seeds
    if (count := len(environments) * len(methods) * len(seeds)) > MAX_RUNS:
        raise UserError(f"That makes {count:,} runs, and a sweep takes at most {MAX_RUNS:,}.")

    runs = []
    for environment in environments:
        base = config_files.read_config(sweep.environments[environment], beside=path.parent)
        for seed in seeds:
            for method in methods:
                start = sweep.starts.get(method)
                start = start and f"{environment}/{start}/seed_{seed}"
                values = {**_named(method, base), "seed": seed}
                for layer in layers:
                    values |= _for_run(layer, environment, method)
                try:
                    runs.append(Planned(environment, method, resolve(base, values), start))
                except UserError as error:
                    raise UserError(f"{environment}/{method}: {error}") from error
    _check_runs(runs)
    return runs


def _named(method: str, base: Layer) -> dict[str, Any]:
    """An ablation that several methods have is that of the config's own method, if it has it."""
    own = merge(base).get("method.name")
    if own in built_in.names() and method in built_in.load(own).ablations:
        return {"method.name": own, "method.ablations": (method,)}
    if method in (ablations := _ablations()):
        return {"method.name": ablations[method], "method.ablations": (method,)}
    return {"method.name": method, "method.ablations": None}


def _ablations() -> dict[str, str]:
    """Returns the method of each built-in ablation."""
    return {a: name for name in reversed(built_in.names()) for a in built_in.load(name).ablations}


def _for_run(settings: Mapping[str, Any], environment: str, method: str) -> dict[str, Any]:
    """The narrower setting wins: a method's over an environment's, and that over everyone's."""
    parts = [(*key.partition("@"), value) for key, value in settings.items()]
    scopes = "", environment, method
    return {key: value for scope in scopes for key, _, name, value in parts if name == scope}


def _check_names(sweep: Sweep, mentioned: Sequence[str]) -> None:
    names = [*sweep.environments, *sweep.methods]
    taken = {COMPARISON, "sweep.json"}
    for name in names:
        if not NAME.fullmatch(name):
            raise UserError(
                f"{name!r} names a folder: use up to 64 letters, digits, _, - and dots."
            )
        if name.lower() in taken:
            raise UserError(f"The name {name!r} is taken: each in a sweep needs its own.")
        taken.add(name.lower())
    known = [*built_in.names(), *_ablations()]
    for method in sweep.methods:
        if method not in known and f"method.name@{method}" not in sweep.settings:
            hint = f"Or add the setting 'method.name@{method}'."
            raise UserError(f"{unknown('method', method, known)} {hint}")
    for method, start in sweep.starts.items():
        if method not in sweep.methods or start not in sweep.methods[: sweep.methods.index(method)]:
            raise UserError(f"In `starts`, {method!r} and, before it, {start!r} must be methods.")
    for name in mentioned:
        if name not in names:
            raise unknown("environment or method of this sweep", name, names)


def _check_runs(runs: Sequence[Planned]) -> None:
    seen: dict[str, Planned] = {}
    for run in runs:
        if (first := seen.setdefault(repr(run.config.values), run)) is not run:
            raise UserError(f"{first.name} and {run.name} would be the very same run.")
        if run.config.mesh.cpu_devices != runs[0].config.mesh.cpu_devices:
            raise UserError(
                f"{runs[0].name} and {run.name} differ in mesh.cpu_devices, and one process runs "
                "both. Set it for all, with --config.mesh.cpu_devices."
            )
