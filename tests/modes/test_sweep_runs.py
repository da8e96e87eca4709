"""A real sweep."""

import gc

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from comap_jax.evaluation.comparison import grid, plots, runs
from comap_jax.main import main
from comap_jax.runner.stored import read_plan
from tests.runs import files, outcome

pytestmark = pytest.mark.slow
LESS = {
    "seed": 0,
    "data.episodes": 32,
    "env.max_steps": 4,
    "warm_start.joint": False,
    "warm_start.rollouts": 4,
    "reflection_init.episodes": 4,
    "rounds.count": 1,
    "rounds.episodes": 8,
    "eval.max_episodes": 4,
    "rollout.slots": 1,
    "rollout.rows": 1,
}


def test_a_shared_warm_start_gives_the_run_that_trains_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "plots", lambda comparison: {})  # They have their own test.
    settings = [f"--config.{key}={value}" for key, value in LESS.items()]
    sweep = ["--mode=sweep", "--config=smoke", f"--workdir={tmp_path}/sweep", *settings]
    sweep.append("--only=comap,no_reflection")
    held = len(jax.live_arrays())
    assert main(sweep) == 0
    gc.collect()
    assert len(jax.live_arrays()) <= held, "A finished run must give the device's memory back."

    shared, alone = tmp_path / "sweep/household/no_reflection/seed_0", tmp_path / "alone"
    ablation = "--config.method.ablations=no_reflection"
    assert main(["--config=smoke", f"--workdir={alone}", ablation, *settings]) == 0
    (ours, our_metrics, our_episodes), (theirs, metrics, episodes) = map(outcome, (shared, alone))
    assert ours["init_from"].endswith("comap/seed_0/checkpoints/warm_start")
    assert our_episodes == episodes
    for key in "stages", "evaluations", "spent_by_stage":
        assert ours[key] == theirs[key]
    assert ours["held_out"] == theirs["held_out"][1:]  # All but the untrained model's.
    later = [  # A run counts its own updates alone.
        [row | {"updates": None} for row in rows if row["stage"] != "warm_start"]
        for rows in (our_metrics, metrics)
    ]
    assert later[0] == later[1] != []
    weights = [_weights(run / "checkpoints/round_1") for run in (shared, alone)]
    assert weights[0] == weights[1] != []

    a, b = (runs.find([str(run)], read_plan).runs[0] for run in (shared, alone))
    assert (a.settings, a.training_costs) == (b.settings, b.training_costs)
    labels = [row.label for row in grid.compare(runs.find([f"{tmp_path}/sweep"], read_plan)).rows]
    assert labels == ["comap", "comap: no_reflection"]

    before = files(tmp_path / "sweep/household")
    assert main(sweep) == 0
    assert files(tmp_path / "sweep/household") == before


def _weights(checkpoint):
    tree = ocp.StandardCheckpointer().restore(checkpoint)
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)]
