import json
import os
import shutil
import subprocess
import sys

import pytest

from comap_jax import make_env
from comap_jax.data.demonstrations import demonstrate
from comap_jax.main import main
from comap_jax.workdir import Workdir
from tests.runs import SMOKE, files, lines, outcome, results

STAGES = ["warm_start", "reflection_init", "round_1", "round_2"]
FEW = [
    "--config.rounds.episodes=2",
    "--config.rounds.demonstrations=2",
    "--config.eval.watch=false",
]
FEW += "--config.eval.max_episodes=1", "--config.eval.held_out_episodes=1"


def test_a_run_leaves_the_documented_files(smoke_run):
    run = results(smoke_run)
    expected = dict(format_version=1, method="comap", env="household", seed=0, labels="gate")
    assert (expected | dict(max_steps=8, stages=STAGES)).items() <= run.items()
    assert [record["stage"] for record in run["evaluations"]] == STAGES
    unspent = [name for name, count in run["costs"]["training"].items() if not count]
    assert unspent == ["env_faults", "imagined_env_steps"]
    for record in run["evaluations"][1:]:
        assert None not in (record[key] for key in ("delta_f1", "echo_delta_f1", "brp"))
    steps = [record["real_steps"] for record in run["evaluations"]]
    assert steps == sorted(set(steps)) and steps[-1] == run["costs"]["training"]["env_steps"]
    assert run["held_out"][-1]["policy_nll"] < run["held_out"][0]["policy_nll"] / 2
    for stage in STAGES:
        assert (smoke_run / "checkpoints" / stage).is_dir()
        assert 0 < len(lines(smoke_run / "samples" / f"{stage}.jsonl")) <= 16
    assert "<svg" in (smoke_run / "report.html").read_text()


def test_stored_episodes_replay_and_give_the_stored_figures(smoke_run):
    env, record = make_env("household"), results(smoke_run)["evaluations"][-1]
    episodes = lines(smoke_run / "episodes/round_2/tuning.jsonl")
    for episode in episodes:
        game = env.start(episode["task_id"])
        assert game.observation == episode["initial_observation"]
        for step in episode["steps"]:
            assert (last := game.step(step["action"])).observation == step["observation"]
            if "draft" in step:
                assert step["action"] == step["refined" if step["revised"] else "draft"]
        assert last.success == episode["success"]
    assert record["success_rate"] == sum(e["success"] for e in episodes) / 8
    assert record["mean_steps"] == sum(len(e["steps"]) for e in episodes) / 8


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_result_of_an_unbroken_one(smoke_run, tmp_path):
    """It is also another process, with another hash seed: one seed gives one result."""
    workdir = tmp_path / "run"
    command = [sys.executable, "-m", "comap_jax.main", *SMOKE, f"--workdir={workdir}"]
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert any(line.startswith("round_1: world_model") for line in process.stderr)
        process.kill()
    assert results(workdir)["stages"] in (STAGES[:2], STAGES[:3])
    finished = files(workdir / "checkpoints" / "reflection_init")

    assert main([*SMOKE, f"--workdir={workdir}"]) == 0
    assert outcome(workdir) == outcome(smoke_run)
    assert files(workdir / "checkpoints" / "reflection_init") == finished


def test_a_finished_run_is_only_shown_again(smoke_run, capsys):
    before = outcome(smoke_run)
    assert main([f"--workdir={smoke_run}", "--config.rollout.slots=4"]) == 0
    assert outcome(smoke_run) == before
    shown = capsys.readouterr().out
    assert "round_2" in shown and "reflection changed an action" in shown and "report.html" in shown


def test_a_different_run_is_never_overwritten(smoke_run, capsys):
    before = files(smoke_run)
    assert main([*SMOKE, f"--workdir={smoke_run}", "--config.seed=1"]) == 2
    assert "seed is 0 there and 1 here" in capsys.readouterr().err
    assert files(smoke_run) == before


def test_a_live_workdir_is_refused(smoke_run, capsys):
    with Workdir(smoke_run).lock():
        assert main([f"--workdir={smoke_run}"]) == 2
    assert "Another process" in capsys.readouterr().err


def test_init_from_goes_on_from_another_runs_stage(smoke_run, tmp_path):
    origin = f"--config.init_from={smoke_run}/checkpoints/round_1"
    (tmp_path / "train.log").write_text("A file of the user's own is in nobody's way.")
    assert main([*SMOKE, f"--workdir={tmp_path}", origin]) == 0
    assert results(tmp_path)["evaluations"] == results(smoke_run)["evaluations"][2:]


@pytest.mark.parametrize("labels", ["success", "expert"])
def test_results_name_their_labels(smoke_run, tmp_path, labels):
    flags = [*SMOKE, *FEW, f"--workdir={tmp_path}", f"--config.rounds.labels={labels}"]
    origin = f"--config.init_from={smoke_run}/checkpoints"
    assert main([*flags, f"{origin}/round_1"]) == 2  # That round had other labels.
    assert main([*flags, f"{origin}/reflection_init", "--config.rounds.count=1"]) == 0
    assert results(tmp_path)["labels"] == labels
    (rollouts,) = (row for row in lines(tmp_path / "metrics.jsonl") if row["phase"] == "rollouts")
    assert (rollouts["expert_queries"] > 0) == (labels == "expert")


def test_demonstrations_can_come_from_a_file_that_may_move_but_not_change(
    smoke_run, tmp_path, capsys
):
    env, path = make_env("household"), tmp_path / "mine.jsonl"
    episodes = [demonstrate(env, task, 8).to_json() for task in env.tasks("train")[:5]]
    path.write_text("\n".join(map(json.dumps, episodes)))
    flags = [
        *FEW,
        f"--config.init_from={smoke_run}/checkpoints/round_1",
        f"--workdir={tmp_path}/run",
    ]
    assert main([*SMOKE, *flags, f"--config.data.demonstrations={path}"]) == 0
    assert results(tmp_path / "run")["costs"]["training"]["expert_queries"] == 0

    again = [*SMOKE, *flags, f"--config.data.demonstrations={path.rename(tmp_path / 'moved')}"]
    assert main(again) == 0
    (tmp_path / "moved").write_text(json.dumps(episodes[0]))
    assert main(again) == 2
    assert "other demonstrations" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda w: shutil.rmtree(w / "checkpoints/round_2"), "checkpoint"),
        (
            lambda w: [p.write_bytes(b"x") for p in w.glob("checkpoints/round_2/*/d/*")],
            "checkpoint",
        ),
        (lambda w: (w / "results.json").write_text('{"format_version": 2}'), "format version 2"),
        (lambda w: (w / "metrics.jsonl").write_text("{\n"), "metrics.jsonl is damaged"),
        (lambda w: (w / "config.json").write_text("{"), "config.json is damaged"),
    ],
)
def test_a_damaged_run_is_named(smoke_run, tmp_path, capsys, damage, cause):
    damage(workdir := shutil.copytree(smoke_run, tmp_path / "copy"))
    assert main(["--mode=eval", f"--workdir={workdir}"]) == 2
    assert cause in capsys.readouterr().err
