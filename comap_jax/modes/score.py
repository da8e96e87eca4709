"""`--mode=score`: how well the world model of a run or an export predicts a file of episodes."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import rich.console
import rich.table
from rich.text import Text

from comap_jax import storage
from comap_jax.data.importing.observed import episodes_by_split
from comap_jax.envs.bars import Bar
from comap_jax.errors import UserError, explained
from comap_jax.evaluation import foresight
from comap_jax.evaluation.browser import excerpt
from comap_jax.evaluation.screen import marked
from comap_jax.runner import process, wording
from comap_jax.runner.world_model_loading import StoredWorldModel
from comap_jax.types import Record
from comap_jax.workdir import Workdir

FORMAT_VERSION = 1
_DEPTH, _MAX_DEPTH, _WORST = 3, 100, 5
_EPISODES_AT_ONCE = 32
_COMPARED = "predicted", "real"
_COLUMNS = {
    "depth": "Depth",
    "steps": "Steps",
    "delta_f1": "Delta-F1",
    "echo_delta_f1": "(echo)",
    "exact_match": "Exact match",
    "echo_exact_match": "(echo)",
    "log_likelihood": "Log-likelihood",
}


def run(
    overrides: Mapping[str, Any],
    workdir: Workdir,
    source: str,
    depth: int | None,
    stage: str | None,
    output: str | None,
) -> None:
    if not 1 <= (depth := _DEPTH if depth is None else depth) <= _MAX_DEPTH:
        raise UserError(f"--depth must be from 1 to {_MAX_DEPTH}.")
    stored = StoredWorldModel.find(str(workdir.path), stage, overrides)
    file = _new_file(output) if output else None
    with contextlib.closing(wording.open_trusted(stored.config, overrides)) as env:
        splits = episodes_by_split(storage.locate(source), env)
        if not (episodes := [e for each in splits.values() for e in each if e.steps]):
            raise UserError(f"{source} holds no step to predict.")
        process.prepare(stored.config)
        found: list[foresight.Case] = []
        with stored.load(env) as model, Bar("scoring", len(episodes), "episodes") as bar:
            for start in range(0, len(episodes), _EPISODES_AT_ONCE):
                some = episodes[start : start + _EPISODES_AT_ONCE]
                found += foresight.cases(model, env, some, depth)
                bar.update(len(some))
    scores = {
        "format_version": FORMAT_VERSION,
        "method": stored.config.method.name,
        "stage": stored.stage,
        "episodes": {split: len(each) for split, each in splits.items() if each},
        "unread_actions": sum(len(e.steps) for e in episodes) - sum(c.depth == 1 for c in found),
        "depths": foresight.by_depth(found),
        "worst": [case._asdict() for case in foresight.worst(found, _WORST)],
    }
    _show(scores)
    if file:
        storage.replace(file, (json.dumps(scores, indent=2) + "\n").encode())


def _new_file(output: str) -> storage.Location:
    file = storage.locate(output) / "scores.json"
    with explained(f"Cannot write {file}"):
        if storage.exists(file):
            raise UserError(f"{file} exists. Choose another --output.")
    return file


def _show(scores: Record) -> None:
    console, rows = rich.console.Console(), scores["depths"]
    counts = ", ".join(f"{count} of {split}" for split, count in scores["episodes"].items())
    console.print(Text(f"The world model after {scores['stage']}, on episodes: {counts}.", "bold"))
    table = rich.table.Table(box=None)
    for title in _COLUMNS.values():
        table.add_column(title, justify="right")
    for row in rows:
        table.add_row(*(_cell(row[name]) for name in _COLUMNS))
    console.print(table)
    for note in _notes(scores, rows):
        console.print(Text(note))
    for case in scores["worst"]:
        title = f"{case['task_id']}, step {case['step']}: Delta-F1 {case['delta_f1']:.2f}"
        grid = rich.table.Table.grid(padding=(0, 2))
        grid.add_column(style="dim")
        grid.add_column(overflow="fold")
        texts = Text(excerpt(case["action"])), *marked(*(excerpt(case[k]) for k in _COMPARED))
        for label, text in zip(("action", *_COMPARED), texts, strict=True):
            grid.add_row(label, text)
        console.print(Text(f"\n{excerpt(title)}", "bold"), grid)


def _notes(scores: Record, rows: Sequence[Record]) -> list[str]:
    unscored, unread = rows[0]["unscored"] if rows else 0, scores["unread_actions"]
    notes = {
        "Log-likelihood is in nats for each observation.": True,
        f"It leaves out {unscored} steps whose observations this model cannot score.": unscored,
        f"{unread} steps are left out: their actions exceed prompt.max_action_tokens.": unread,
        "The model may have been trained on the episodes of train.": "train" in scores["episodes"],
        "The worst predictions at depth 1:": scores["worst"],
    }
    return [note for note, applies in notes.items() if applies]


def _cell(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.3f}"
