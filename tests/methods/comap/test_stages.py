"""What the agent and its learning must not depend on, with a real model."""

import chex
import numpy as np
import pytest

from comap_jax import load_agent, make_env
from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.methods.comap.extensions import calibration
from comap_jax.modes import train
from comap_jax.runner import build
from comap_jax.training import checkpoints
from comap_jax.workdir import Workdir
from tests import runs
from tests.tampered import tamper


def trained(smoke_run, **rounds):
    workdir, env = Workdir(smoke_run), make_env("household")
    config = resolve(workdir.read_config(), {"rounds": rounds})
    shown = build.load_demonstrations(config, env)
    method, params, _ = build.build_method(config, env, None, workdir, shown)
    method.harness.stage, method.memory = "round_3", workdir.read_memory("round_2")
    return method, checkpoints.restore(workdir.checkpoint("round_2"), params)


@pytest.mark.parametrize("labels", ["gate", "hindsight"])
def test_a_round_needs_no_reward_and_no_expert_and_the_papers_no_fork(smoke_run, labels):
    (method, params), logged = trained(smoke_run, labels=labels), []
    method.harness.log = logged.append
    honest = method.train_round(params)
    assert next(row for row in logged if row["phase"] == "experience")["revise_label_rate"] > 0
    for role in params:
        assert not np.array_equal(*(p[role]["params"]["embedding"] for p in (honest, params)))

    tamper(method.harness.env, forks=labels == "hindsight", lies=True)
    chex.assert_trees_all_equal(method.train_round(params), honest)


def test_evaluated_episodes_need_no_fork_and_the_review_has_the_real_outcomes(smoke_run):
    method, params = trained(smoke_run)
    env, shown = method.harness.env, method.prompts.shown
    _, episodes = method.evaluate(params, "tuning", tasks := env.tasks("tuning")[:8])
    assert any(step.revised for episode in episodes for step in episode.steps)
    for episode in episodes:
        game = env.start(episode.task_id)
        for step in episode.steps:
            if step.imagined is not None:
                real = game.fork().step(step.draft).observation
                assert (step.draft_outcome or step.observation) == shown(real)
            game.step(step.action)

    tamper(env, lies=True)
    blind = method.collect("blind", params, [(task, 0) for task in tasks], method.agent)
    ours, theirs = ([[s.action for s in e.steps] for e in each] for each in (blind, episodes))
    assert ours == theirs


@pytest.mark.slow
def test_a_run_past_the_paper_asks_no_expert_and_keeps_its_calibrated_gate(tmp_path, monkeypatch):
    gate = {"method.tau_p": 0.0, "method.tau_q": 0.25}
    search = calibration.calibrate
    monkeypatch.setattr(calibration, "calibrate", lambda *args: search(*args) and gate)
    config = resolve(
        smoke.get_config(),
        {"rounds.count": 1, "rounds.probes": 1, "warm_start.probes": 1, "calibration.tasks": 4},
        {"reflection_init.replay": True, "returns.continuation": "policy", "eval.controls": True},
    )
    train.run(config, workdir := Workdir(tmp_path))

    results = workdir.read_results()
    assert results["stages"][-1] == "calibration" and results["privileges"] == ["forks", "reward"]
    assert len({spent["expert_queries"] for spent in results["spent_by_stage"].values()}) == 1
    assert sum(row["phase"] == "gate" for row in runs.lines(tmp_path / "metrics.jsonl")) == 6

    *earlier, last = results["evaluations"]
    assert not any("controls" in record for record in earlier)
    assert last["controls"].keys() == {"drafts", "lookahead", "other_step"}
    drafts = last["controls"]["drafts"]
    assert 1 - len(drafts["failed"]) / last["episodes"] == last["draft_only_success_rate"]

    for stage, expected in ("round_1", (0.5, 0.6)), ("calibration", (0.0, 0.25)):
        agent = load_agent(tmp_path, stage)._method.agent("")
        assert (agent.tau_p, agent.tau_q) == expected
