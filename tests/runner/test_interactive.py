"""What `load_agent` returns."""

import shutil

import pytest

import comap_jax
from comap_jax.envs.household.environment import Household
from comap_jax.main import main
from tests.runs import lines

OPENING = comap_jax.make_env("household").start("tuning/0").observation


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


def test_a_wrong_argument_is_named(smoke_run):
    with pytest.raises(comap_jax.UserError, match="path must be"):
        comap_jax.load_agent(None)
    with comap_jax.load_agent(smoke_run) as agent:
        agent.reset(OPENING)
        before = agent.prompt()
        for call, arguments, cause in [
            (agent.reset, [[OPENING]], "observation must be a string"),
            (agent.imagine, [None], "action must be a string"),
            (agent.reflect, ["look", "\ud800"], "imagined is not text"),
            (agent.observe, [("A room.", 0.0), "look"], "observation must be a string"),
        ]:
            with pytest.raises(comap_jax.UserError, match=cause):
                call(*arguments)
        assert agent.prompt() == before


def test_after_the_warm_start_it_only_drafts_as_evaluation_does(smoke_run):
    """The run's gates are open, so a head that was asked would revise."""
    for stage, reflects in ("warm_start", False), ("round_1", True):
        agent = comap_jax.load_agent(smoke_run, stage, {"eval.temperature": 0.0})
        agent.reset(OPENING)
        draft, _, step = agent.draft(), agent.act(), agent.observe("A room.")
        assert (step.p is not None, step.revised is not None) == (reflects, reflects)
        assert draft == (step.draft if reflects else step.action)


def test_a_fork_leaves_the_original_where_it_was(smoke_run):
    agent = comap_jax.load_agent(smoke_run, overrides={"eval.temperature": 0.0})
    agent.reset(OPENING)
    before, fork = agent.reflect("look", "A room."), agent.fork()
    fork.observe("You are carrying a mug 1.", "inventory")
    assert fork.reflect("look", "A room.").p != pytest.approx(before.p, abs=1e-6)
    assert agent.reflect("look", "A room.").p == pytest.approx(before.p, abs=1e-6)


def test_the_environment_is_closed_once(smoke_run, tmp_path, monkeypatch):
    closed = []
    monkeypatch.setattr(Household, "close", lambda env: closed.append(env))
    agent = comap_jax.load_agent(smoke_run)
    agent.fork().close()
    assert not closed
    agent.close()
    agent.close()
    assert len(closed) == 1
    assert main(["--mode=play", f"--workdir={smoke_run}"]) == 0
    assert len(closed) == 2

    shutil.copytree(smoke_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(comap_jax.UserError, match="checkpoint"):
        comap_jax.load_agent(tmp_path / "run")
    assert len(closed) == 3
