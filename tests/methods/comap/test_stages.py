"""What the agent and its learning must not depend on."""

import dataclasses
import functools
import random

import chex
import numpy as np
import pytest

from comap_jax import load_agent, make_env
from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.envs import Game
from comap_jax.evaluation.comparison.runs import is_last
from comap_jax.methods.comap.extensions import calibration
from comap_jax.methods.comap import evaluation
from comap_jax.methods.comap.gates import thresholds
from comap_jax.runner import build as assembly
from comap_jax.runner import inputs
from comap_jax.modes import train
from comap_jax.training import checkpoints
from comap_jax.workdir import Workdir
from tests import runs


class Tampered(Game):
    """A game with random rewards and no expert, which may not be forked either."""

    rng = random.Random(0)

    def __init__(self, game, forks):
        self.game, self.forks, self.observation = game, forks, game.observation

    def step(self, action):
        noise = dict(reward=self.rng.gauss(), success=self.rng.random() < 0.5)
        return dataclasses.replace(self.game.step(action), **noise)

    def fork(self):
        assert self.forks, "forked"
        return Tampered(self.game.fork(), self.forks)

    def admissible_actions(self):
        raise AssertionError("listed the admissible actions")

    def expert_action(self):
        raise AssertionError("asked the expert")


@pytest.fixture
def trained(smoke_run):
    workdir, env = Workdir(smoke_run), make_env("household")
    config = workdir.read_config()
    built = assembly.assemble(config, env, None, workdir, assembly.load_demonstrations(config, env))
    built.method.harness.stage = "round_3"
    return built.method, checkpoints.restore(workdir.checkpoint("round_2"), built.state)


def tamper(method, forks):
    start = make_env("household").start
    method.harness.env.start = lambda task: Tampered(start(task), forks)


@pytest.mark.parametrize("judge", ["rule", "policy"])
def test_a_hindsight_round_needs_no_reward_and_no_expert(trained, judge):
    method, state = trained
    method.config.rounds.judge, logged = judge, []
    method.harness.log = logged.append
    honest = method.round(state)
    assert next(row for row in logged if row["phase"] == "experience")["revise_label_rate"] > 0
    for role in state:
        assert not np.array_equal(*(s[role]["params"]["embedding"] for s in (honest, state)))

    tamper(method, forks=True)
    chex.assert_trees_all_equal(method.round(state), honest)


def test_evaluated_episodes_need_no_fork_and_no_expert(trained):
    method, state = trained
    h, agent = method.harness, evaluation.evaluation_agent(method)
    tasks = h.env.tasks("tuning")[:8]
    _, episodes = evaluation.evaluate(method, state, "tuning", tasks)

    tamper(method, forks=False)
    blind = h.play(
        "blind",
        state,
        [(task, 0) for task in tasks],
        lambda task, opening: agent.play(task, opening, h.max_steps, agent.decide),
    )
    unreviewed = functools.partial(dataclasses.replace, draft_outcome=None, gain=None)
    assert [e.steps for e in blind] == [tuple(map(unreviewed, e.steps)) for e in episodes]


def test_the_review_records_each_drafts_real_outcome_and_each_revisions_gain(trained):
    method, state = trained
    env, shown = method.harness.env, method.transcript.shown
    figures, episodes = evaluation.evaluate(method, state, "tuning", env.tasks("tuning")[:8])
    for episode in episodes:
        game = env.start(episode.task_id)
        for step in episode.steps:
            if step.imagined is not None:
                real = game.fork().step(step.draft).observation
                assert (step.draft_outcome or step.observation) == shown(real)
                assert step.draft_outcome or not step.revised
            game.step(step.action)
    gains = [step.gain for episode in episodes for step in episode.steps if step.revised]
    assert gains and figures["hrr"] == sum(gain < 0 for gain in gains) / len(gains)


@pytest.mark.slow
def test_a_run_past_the_paper_asks_no_expert_and_keeps_its_calibrated_gate(tmp_path, monkeypatch):
    gate = {"method.tau_p": 0.0, "method.tau_q": 0.25}
    search = calibration.calibrate
    monkeypatch.setattr(calibration, "calibrate", lambda *args: search(*args) and gate)
    config = resolve(
        smoke.get_config(),
        {"rounds.count": 1, "rounds.probes": 1, "warm_start.probes": 1, "calibration.tasks": 4},
        {"reflection_init.replay": True, "returns.continuation": "policy", "eval.controls": True},
        {"lookahead.candidates": 2, "lookahead.depth": 2},
    )
    train.run(config, workdir := Workdir(tmp_path))

    results = workdir.read_results()
    assert results["stages"][-1] == "calibration" and is_last("calibration", config)
    assert not is_last("round_1", config)
    assert len({spent["expert_queries"] for spent in results["spent_by_stage"].values()}) == 1
    assert sum(row["phase"] == "gate" for row in runs.lines(tmp_path / "metrics.jsonl")) == 6
    assert all(0 <= entry["delta_f1"] <= 1 for entry in results["held_out"])

    *earlier, last = results["evaluations"]
    assert not any("controls" in record for record in earlier)
    drafts = last["controls"]["drafts"]
    assert 1 - len(drafts["failed"]) / last["episodes"] == last["draft_only_success_rate"]
    assert drafts["tokens"] < last["controls"]["no_candidates"]["tokens"]

    assert inputs.origin(resolve(config, {"init_from": str(tmp_path)}))[1] == "round_1"
    for stage, expected in ("round_1", (0.5, 0.6)), (None, (0.0, 0.25)):
        assert thresholds(load_agent(tmp_path, stage)._agent.config.method) == expected
