"""What each method of a sweep has gained over its own warm start.

    python -m benchmarks.gains runs/refining/household/*/seed_*

Gains pool the evaluated splits, and are paired by task and by seed.
"""

import argparse
import collections
from collections.abc import Sequence

import numpy as np

from comap_jax.data.episodes import read_episodes
from comap_jax.evaluation.comparison.intervals import Outcomes, difference
from comap_jax.workdir import Workdir


def outcomes(runs: Sequence[Workdir], stage: int, splits: Sequence[str]) -> Outcomes:
    """`stage` is an index into each run's finished stages."""
    won = [
        {
            episode.task_id: episode.success
            for split in splits
            for episode in read_episodes(run.episodes(run.finished_stages()[stage], split))
        }
        for run in runs
    ]
    return np.array([[each[task] for task in won[0]] for each in won], float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdirs", nargs="+", type=Workdir)
    methods = collections.defaultdict(list)
    for workdir in parser.parse_args().workdirs:
        config = workdir.read_config()
        if config["eval.stages"] != "every" and config["eval.splits"] != ("tuning",):
            parser.error(f"{workdir.path} has eval.stages=last, so no figures of its warm start.")
        methods[workdir.path.parent.name].append(workdir)

    for method, runs in methods.items():
        splits = runs[0].read_config()["eval.splits"]
        print(method)
        for split in splits:
            before, after = (outcomes(runs, stage, [split]).mean() for stage in (0, -1))
            print(f"  {split}: {before:.1%} to {after:.1%}")
        first, last = (outcomes(runs, stage, splits) for stage in (0, -1))
        mean, low, high = (100 * x for x in difference(last, first, same_seeds=True))
        by_seed = ", ".join(f"{100 * gain:+.1f}" for gain in (last - first).mean(1))
        print(f"  gain: {mean:+.1f} ({low:.1f} to {high:.1f}); by seed: {by_seed}")


if __name__ == "__main__":
    main()
