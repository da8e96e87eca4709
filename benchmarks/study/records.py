"""The committed result files: of each run, all that the tables and the plot need."""

import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from comap_jax.config import KEYS, defines_run, flatten
from comap_jax.evaluation.comparison import runs
from comap_jax.evaluation.comparison.intervals import Outcomes
from comap_jax.types import Record
from comap_jax.workdir import Workdir

FORMAT_VERSION = 1
SPLITS = "valid_seen", "valid_unseen"
AGENT = "agent"
"""The run's own way of acting, beside its controls."""
_OWN = "seed", "init_from"
_FIGURES = (
    *("stage", "split", "success_rate", "draft_only_success_rate", "delta_f1", "change_nll"),
    *("adoption_ratio", "revisions", "brp", "hrr"),
)


def collect(sweeps: Iterable[str], folder: Path) -> None:
    """Writes a file for each finished run. The files of other runs stay."""
    for run in runs.find(sweeps).runs:
        path = folder / Path(run.path).parent.name / f"seed_{run.seed}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(_record(run), indent=1) + "\n")


def _record(run: runs.Run) -> Record:
    workdir = Workdir(run.path)
    config, results = workdir.read_config(), workdir.read_results() or {}
    return {
        "format_version": FORMAT_VERSION,
        "seed": run.seed,
        "config": {
            key: value
            for key, value in flatten(config)
            if defines_run(key, config) and value != KEYS[key].default and key not in _OWN
        },
        "training": dict(run.training_costs),
        "gate": workdir.read_memory(results["stages"][-1]).get("gate"),
        "held_out": results["held_out"],
        "stages": [
            {key: record[key] for key in _FIGURES if key in record}
            for record in results["evaluations"]
            if record["split"] in SPLITS and not record["repeat"]
        ],
        "final": {split: _ways(run.evaluations[split]) for split in SPLITS},
    }


def _ways(evaluation: runs.Evaluation) -> Record:
    """For each way of acting its tokens, and a 1 or 0 for each task, in the order of their ids."""
    record, tasks = evaluation.record, sorted(evaluation.by_task)
    own = {
        "failed": [task for task in tasks if not evaluation.by_task[task].success],
        "tokens": sum(record["acting_costs"][k] for k in ("prompt_tokens", "generated_tokens")),
    }
    return {
        name: {
            "won": "".join("0" if task in way["failed"] else "1" for task in tasks),
            "tokens": way["tokens"],
        }
        for name, way in {AGENT: own, **record.get("controls", {})}.items()
    }


class Row:
    """The seeds of one row of the study. It is false until all of them have run."""

    def __init__(self, folder: Path, seeds: Sequence[int]) -> None:
        paths = [folder / f"seed_{seed}.json" for seed in seeds]
        self.records = [json.loads(path.read_text()) for path in paths if path.exists()]
        self.complete = len(self.records) == len(seeds)
        if any(record["format_version"] != FORMAT_VERSION for record in self.records):
            raise ValueError(f"{folder} holds another format version than {FORMAT_VERSION}.")
        if any(record["config"] != self.records[0]["config"] for record in self.records):
            raise ValueError(f"The seeds in {folder} were run with different settings.")

    def __bool__(self) -> bool:
        return self.complete

    @property
    def demonstrations(self) -> int:
        return self.records[0]["config"].get("data.episodes", KEYS["data.episodes"].default)

    @property
    def ways(self) -> list[str]:
        return list(self.records[0]["final"][SPLITS[0]])

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(entry["stage"] for entry in self.records[0]["stages"]))

    def won(self, way: str = AGENT, splits: Sequence[str] = SPLITS) -> Outcomes:
        marks = ["".join(r["final"][split][way]["won"] for split in splits) for r in self.records]
        return np.array([list(map(int, each)) for each in marks], float)

    def tokens(self, way: str = AGENT) -> float:
        """Computed and generated in an episode."""
        spent = sum(r["final"][split][way]["tokens"] for r in self.records for split in SPLITS)
        return spent / self.won(way).size

    def cost(self, name: str) -> float:
        return statistics.fmean(record["training"][name] for record in self.records)

    def figure(self, key: str, stage: int = -1) -> Float[np.ndarray, " seeds"]:
        """The mean of both splits. `stage` is an index into `stages`."""
        name = self.stages[stage]
        entries = [[e[key] for e in r["stages"] if e["stage"] == name] for r in self.records]
        return np.array(entries, float).mean(1)

    def held_out(self, key: str, stage: int = -1) -> Float[np.ndarray, " seeds"]:
        name = self.stages[stage]
        return np.array([e[key] for r in self.records for e in r["held_out"] if e["stage"] == name])
