"""Workdirs with chosen outcomes, written without a model."""

import json
from pathlib import Path

import msgspec
import numpy as np

from comap_jax.config import resolve
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.tasks import tasks_hash
from comap_jax.runner.stored import plan_of
from comap_jax.types import flatten, nest
from comap_jax.workdir import Workdir

TRAINING = dict(
    prompt_tokens=100, generated_tokens=20, trained_tokens=3000, env_steps=40, expert_queries=5
)


def manifest_of(config):
    return {"config": nest(config.values), "plan": msgspec.to_builtins(plan_of(config))}


def store(
    path,
    won=(1, 0, 1, 0),
    settings=(),
    *,
    tasks=None,
    opening="A room.",
    stages=None,
    record=(),
    results=(),
    manifest=(),
):
    """Writes a run, by default of `sft`. `record`, `results` and `manifest` replace those keys."""
    config = resolve({"method.name": "sft", "eval.splits": ("test",)}, dict(settings))
    stages = stages or plan_of(config).stages[-1:]
    tasks, workdir = tasks or [f"task/{i}" for i in range(len(won))], Workdir(path)
    episodes = [
        Episode(task, bool(w), 0.25 + w / 2, opening, (Step("look", "A desk."),)).to_json()
        for task, w in zip(tasks, np.asarray(won).tolist(), strict=True)
    ]
    figures = {
        "stage": stages[-1],
        "repeat": 0,
        "episodes": len(won),
        "tasks_hash": tasks_hash(tasks),
        "success_rate": float(np.mean(won)),
        "acting_costs": dict(prompt_tokens=80, generated_tokens=8, env_steps=12, expert_queries=0),
        "temperature": config.eval.temperature,
        "top_p": config.eval.top_p,
        **dict(record),
    }
    for split in config.eval.splits:
        workdir.write_lines(workdir.episodes(stages[-1], split, figures["repeat"]), episodes)
    sources = {"model_revision": None, "fingerprints": {"game rules": "0"}, **dict(manifest)}
    workdir.write_manifest(manifest_of(config) | sources)
    workdir.write_results(
        {
            "max_steps": config.env.max_steps or 30,
            "success_means": "the goal was reached",
            "stages": stages,
            "costs": {"training": TRAINING, "evaluation": dict.fromkeys(TRAINING, 10**6)},
            "evaluations": [{"split": split, **figures} for split in config.eval.splits],
            **dict(results),
        }
    )
    return str(path)


def to_version_1(path, without=()):
    """Rewrites a run's `config.json` as the first release wrote it, and drops some keys."""
    manifest = Workdir(path).read_manifest()
    del manifest["config_version"], manifest["plan"]
    newer = "eval.watch", "method.code_dir", *without
    manifest["config"] = nest({k: v for k, v in flatten(manifest["config"]) if k not in newer})
    Path(path, "config.json").write_text(json.dumps(manifest))
    return path
