"""Brings what earlier releases stored into today's form. The stored files stay as they are."""

from collections.abc import Mapping
from typing import Any

from comap_jax.errors import UserError
from comap_jax.types import flatten

CONFIG_VERSION = 2
METRICS_VERSION = 2
_FIRST_METRICS = {
    "delta_f1": "word_delta_f1",
    "copy_delta_f1": "word_copy_delta_f1",
    "adoption_ratio": "word_adoption_ratio",
    "urr": "no_gain_share",
    "hrr": "loss_share",
    "brp": "gain_share",
}
"""They counted words, and were shares of revised steps by their discounted returns."""


def current_config(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored config by dotted key, with the defaults of its day spelled out."""
    values, version = dict(flatten(manifest["config"])), manifest.get("config_version", 1)
    if version not in range(1, CONFIG_VERSION + 1):
        raise UserError(
            f"The run has config version {version!r}. This release reads 1 to {CONFIG_VERSION}."
        )
    if version < 2:
        values |= {"eval.watch": False, "eval.best": False}
        values |= {
            "method.rationale": False,
            "returns.margin": 0.0,
            "method.ref_weight": values.get("method.alpha", 1.0),
        }
        is_served = values.get("env.game") in ("webshop", "scienceworld")
        if is_served or values["env.name"] in ("webshop", "toolbench"):
            values["env.scheme"] = values.get("env.scheme") or "upstream"
    return values


def retired_search(manifest: Mapping[str, Any]) -> str | None:
    """Names the keys of a search that an older `comap` run was scored with, and now lacks."""
    values = dict(flatten(manifest["config"]))
    if manifest.get("config_version", 1) > 1 or values["method.name"] != "comap":
        return None
    unused = {"lookahead.candidates": 0, "lookahead.sure": None}
    used = [f"{key}={values[key]}" for key, x in unused.items() if values.get(key, x) != x]
    return " ".join(used) or None


def current_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an evaluation with its rates over all tasks, and over each task's first trial.

    Metrics whose definitions have changed get names that say what they were.
    """
    record = dict(record)
    if "metrics_version" not in record:
        record = {_FIRST_METRICS.get(name, name): value for name, value in record.items()}
    if "trials" in record and "best_of_n_success_rate" not in record:
        # Its episodes were each task's last trial, so their other figures are not the first's.
        record["best_of_n_success_rate"] = record["success_rate"]
        record["success_rate"] = record["first_trial_success_rate"]
        record |= dict.fromkeys(("success_ci95", "mean_reward", "mean_steps"))
    if "faults" not in record and (lost := record.get("lost_episodes")):
        # Lost episodes were left out of the file and of the denominator.
        played = record["episodes"] / (record["episodes"] + lost)
        for key in "success_rate", "best_of_n_success_rate", "mean_reward":
            if record.get(key) is not None:
                record[key] *= played
        record |= {"episodes": record["episodes"] + lost, "success_ci95": None}
    return record
