"""The committed result files: of each run, all that the tables and the plot need."""

import itertools
import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from comap_jax.evaluation.comparison import runs
from comap_jax.evaluation.comparison.intervals import Outcomes
from comap_jax.evaluation.comparison.records import FORMAT_VERSION
from comap_jax.runner.stored import read_plan
from comap_jax.types import Record
from comap_jax.workdir import Workdir

_FIGURES = (
    *("stage", "split", "real_steps", "success_rate", "draft_only_success_rate"),
    *("delta_f1", "echo_delta_f1", "revisions", "imagined_steps"),
)


def collect(sweeps: Iterable[str], folder: Path) -> None:
    """Writes a file for each finished run. The files of other runs stay."""
    for run in runs.find(sweeps, read_plan).runs:
        *_, environment, row, _ = Path(run.path).parts
        path = folder / f"{environment}_study" / row / f"seed_{run.seed}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(_record(run), indent=1) + "\n")


def _record(run: runs.Run) -> Record:
    results = Workdir(run.path).read_results() or {}
    changed = {key: run.settings.get(key, x) for key, x in run.defaults.items() if key != "seed"}
    return {
        "format_version": FORMAT_VERSION,
        "seed": run.seed,
        "config": {
            key: value
            for key, value in changed.items()
            if value != run.defaults[key] and key != "init_from"
        },
        "privileges": run.privileges,
        "training": dict(run.training_costs),
        "held_out": results["held_out"],
        "stages": [
            {key: record[key] for key in _FIGURES if key in record}
            for record in results["evaluations"]
            if not record["repeat"]
        ],
        "won": {split: _won(evaluation) for split, evaluation in run.evaluations.items()},
    }


def _won(evaluation: runs.Evaluation) -> str:
    """A 1 or 0 for each task, in the order of their ids."""
    return "".join(str(int(evaluation.by_task[t].success)) for t in sorted(evaluation.by_task))


class Row:
    """The seeds of one row of a study that have run."""

    def __init__(self, folder: Path) -> None:
        found = [json.loads(path.read_text()) for path in sorted(folder.glob("seed_*.json"))]
        self.records: dict[int, Record] = {record["seed"]: record for record in found}
        if any(record["format_version"] != FORMAT_VERSION for record in found):
            raise ValueError(f"{folder} holds another format version than {FORMAT_VERSION}.")
        if any(record["config"] != found[0]["config"] for record in found):
            raise ValueError(f"The seeds in {folder} were run with different settings.")

    @property
    def privileges(self) -> list[str]:
        return next(iter(self.records.values()))["privileges"]

    def won(self, splits: Sequence[str], seeds: Iterable[int] = ()) -> Outcomes:
        records = [self.records[seed] for seed in list(seeds) or self.records]
        marks = ["".join(record["won"][split] for split in splits) for record in records]
        return np.array([list(map(int, each)) for each in marks], float)

    def drafts(self, splits: Sequence[str]) -> float:
        """The last stage's success with no lookahead, over all tasks of these splits."""
        rates, tasks = [], []
        for record, split in itertools.product(self.records.values(), splits):
            *_, last = (stage for stage in record["stages"] if stage["split"] == split)
            rates.append(last.get("draft_only_success_rate", last["success_rate"]))
            tasks.append(len(record["won"][split]))
        return statistics.fmean(rates, tasks)

    def cost(self, name: str) -> float:
        return statistics.fmean(record["training"][name] for record in self.records.values())
