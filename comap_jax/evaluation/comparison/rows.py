"""Names each run's row: its method, and whatever else tells it from the others."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from comap_jax.evaluation.comparison.runs import Run, Settings
from comap_jax.schema import SHARED_KEYS, MethodConfig

_LONGEST_INLINE = 48
_NAMED = "method.name", "method.ablations", "model.name"
Changes = tuple[tuple[str, Any], ...]


class Row(NamedTuple):
    """A method and model, under the label that tells their runs from the others."""

    label: str
    method: str
    """With its ablations."""
    model: str


class Naming(NamedTuple):
    """The assignment of runs to labelled rows, with notes for the reader."""

    rows: dict[tuple[Run, str], Row]
    """Of each run on each split, in the order in which rows are shown."""
    notes: list[str]


def name_rows(runs: Sequence[Run]) -> Naming:
    """Within an environment, two runs share a row only if they differ in nothing but the seed."""
    rows = {
        (run, split): Row(run.name, _method(run.settings), run.settings["model.name"])
        for run in runs
        for split in run.evaluations
        if run.name
    }
    runs = [run for run in runs if not run.name]
    settings = {(run, split): _on_split(run, split) for run in runs for split in run.evaluations}
    changes: dict[tuple[Run, str], Changes] = {}
    notes = []
    for env in dict.fromkeys(run.env for run in runs):
        here = {place: values for place, values in settings.items() if place[0].env == env}
        usual = _usual(list(here.values()), {k: v for run in runs for k, v in run.defaults.items()})
        changes |= {place: _changes(values, usual) for place, values in here.items()}
        notes += _usual_note(env, usual)

    models = list(dict.fromkeys(values["model.name"] for values in settings.values()))
    order = sorted(settings, key=lambda p: (*_rank(settings[p], models), _spell(changes[p])))
    long = [changes[p] for p in order if len(_spell(changes[p])) > _LONGEST_INLINE]
    short = {each: f"variant {i}" for i, each in enumerate(dict.fromkeys(long), start=1)}
    notes += [f"{name.capitalize()}: {_spell(each)}." for each, name in short.items()]

    for place in order:
        values, changed = settings[place], changes[place]
        method, model = _method(values), values["model.name"]
        parts = [
            method,
            model if len(models) > 1 else "",
            short.get(changed) or _spell(changed),
        ]
        rows[place] = Row(", ".join(filter(None, parts)), method, model)
    return Naming(rows, notes)


def _on_split(run: Run, split: str) -> Settings:
    """How an evaluation sampled is in its record: the config's keys for it may have changed."""
    record = run.evaluations[split].record
    sampling = {f"eval.{key}": record[key] for key in ("temperature", "top_p")}
    return {**run.settings, **sampling}


def _scope(key: str, values: Settings) -> str:
    """Whose runs a key tells apart: those of one model, or if empty, all that have the key."""
    return values["model.name"] if key in ("model.revision", "model weights") else ""


def _usual(runs: Sequence[Settings], defaults: Settings) -> dict[tuple[str, str], Any]:
    """The most common value of each key that varies, by scope. A default wins a tie."""
    by_key: dict[tuple[str, str], list[Any]] = collections.defaultdict(list)
    for key in dict.fromkeys(key for values in runs for key in values if key not in _NAMED):
        for values in (values for values in runs if _applies(key, values)):
            by_key[_scope(key, values), key].append(values.get(key))
    usual = {}
    for (scope, key), found in by_key.items():
        if len(seen := collections.Counter(found)) > 1:
            default = SHARED_KEYS[key].default if key in SHARED_KEYS else defaults.get(key)
            usual[scope, key] = min(seen, key=lambda v: (-seen[v], v != default, repr(v)))
    return usual


def _applies(key: str, values: Settings) -> bool:
    """A method's own key says nothing of other methods' runs. Fingerprints have no dot."""
    return key in values or key in SHARED_KEYS or "." not in key


def _changes(values: Settings, usual: dict[tuple[str, str], Any]) -> Changes:
    return tuple(
        (key, values.get(key))
        for (scope, key), value in usual.items()
        if scope == _scope(key, values) and _applies(key, values) and values.get(key) != value
    )


def _usual_note(env: str, usual: dict[tuple[str, str], Any]) -> list[str]:
    named = tuple((f"{scope}'s {key}" if scope else key, v) for (scope, key), v in usual.items())
    return [f"On {env}, unless a row says otherwise: {_spell(named)}."] if named else []


def _spell(changes: Changes) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes)


def _method(values: Settings) -> str:
    ablations = " + ".join(values["method.ablations"])
    return values["method.name"] + (f": {ablations}" if ablations else "")


def _rank(values: Settings, models: list[str]) -> tuple[Any, ...]:
    """By model: the baselines, then the default method, then its ablations."""
    name, model = values["method.name"], models.index(values["model.name"])
    return model, name == MethodConfig().name, name, values["method.ablations"]
