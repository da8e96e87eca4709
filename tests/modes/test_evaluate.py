import shutil

import pytest

import comap_jax
from comap_jax.main import main
from tests.runs import lines, results


def test_eval_adds_records_and_replaces_none(smoke_run, tmp_path):
    workdir = shutil.copytree(smoke_run, tmp_path / "moved")
    splits = '--config.eval.splits=("tuning", "valid_unseen")'
    assert main(["--mode=eval", f"--workdir={workdir}", splits]) == 0
    *before, again, new = results(workdir)["evaluations"]
    assert before == results(smoke_run)["evaluations"]
    assert again == before[-1] | {"repeat": 1}
    assert (new["stage"], new["split"]) == ("round_2", "valid_unseen")
    assert len(lines(workdir / "episodes/round_2/valid_unseen.jsonl")) == 8


def test_eval_cannot_change_what_defines_the_run(smoke_run, capsys):
    assert main(["--mode=eval", f"--workdir={smoke_run}", "--config.model.name=scratch-tiny"]) == 2
    assert "model.name" in capsys.readouterr().err


def test_a_loaded_agent_plays_as_the_run_did(smoke_run, tmp_path):
    workdir = shutil.copytree(smoke_run, tmp_path / "greedy")
    assert main(["--mode=eval", f"--workdir={workdir}", "--config.eval.temperature=0"]) == 0
    episode = lines(workdir / "episodes/round_2/tuning.1.jsonl")[0]
    agent = comap_jax.load_agent(workdir, overrides={"eval.temperature": 0.0})
    with pytest.raises(comap_jax.UserError, match="reset"):
        agent.act()

    agent.reset(episode["initial_observation"])
    for step in episode["steps"]:
        assert agent.draft() == step["draft"]
        assert agent.imagine(step["draft"]) == step["imagined"]
        reflection = agent.reflect(step["draft"], step["imagined"])
        assert reflection.refined == step.get("refined")
        assert reflection.p == pytest.approx(step["p"], abs=1e-4)
        assert agent.act() == step["action"]
        assert agent.observe(step["observation"]).draft == step["draft"]


def test_an_unfinished_stage_cannot_be_loaded(smoke_run):
    with pytest.raises(comap_jax.UserError, match=r"round_9.*round_2"):
        comap_jax.load_agent(smoke_run, stage="round_9")
