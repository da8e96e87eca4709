"""Whole runs of the trained baselines. They are in one file so as to share compiled steps."""

import functools
import shutil
from unittest import mock

import chex
import numpy as np
import pytest

from comap_jax import make_env, methods
from comap_jax.config import resolve
from comap_jax.core import FitConfig
from comap_jax.core.harness import Progress
from comap_jax.inference.requests import Costs
from comap_jax.main import main
from comap_jax.methods.itp_r.agent import Move, Plan, Rollout
from comap_jax.methods.itp_r.losses import ActorCriticLoss
from comap_jax.runner import build, loop
from comap_jax.workdir import Workdir
from tests.runs import lines, results
from tests.trained import PHRASES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every method gets all their phrases. With one vocabulary, its steps are compiled once."""

    @functools.cache
    def workdir(name):
        path = tmp_path_factory.mktemp("runs") / name
        flags = ["--config=smoke", f"--config.method.name={name}", f"--workdir={path}"]
        with mock.patch.object(methods.load(name), "phrases", PHRASES):
            assert main(flags) == 0
        return path

    return workdir


def reopen(path, stage, settings=()):
    workdir, env = Workdir(path), make_env("household")
    config = resolve(workdir.read_config(), {"data.episodes": 8}, dict(settings))
    method, params = loop.reopen(config, env, workdir, stage)
    method.harness.demonstrations = build.load_demonstrations(config, env)
    return method, params


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("sft", ["warm_start"]),
        ("iwm", ["world_modelling", "imitation"]),
        ("wkm", ["warm_start", "knowledge"]),
        ("itp_r", ["warm_start", "warm_up", "actor_critic"]),
    ],
)
def test_it_completes_smoke_and_learns_to_imitate(run, name, stages):
    found = results(run(name))
    assert (found["method"], found["stages"]) == (name, stages)
    assert [(r["stage"], r["episodes"]) for r in found["evaluations"]] == [(s, 8) for s in stages]
    assert all(r["acting_costs"]["expert_queries"] == 0 for r in found["evaluations"])
    assert found["held_out"][-1]["policy_nll"] < found["held_out"][0]["policy_nll"] / 2
    assert (run(name) / "report.html").is_file()


def test_iwm_learns_outcomes_before_it_learns_to_act(run):
    start, modelled, imitated = results(run("iwm"))["held_out"]
    assert modelled["world_model_nll"] < start["world_model_nll"] / 2
    assert imitated["policy_nll"] < modelled["policy_nll"] / 2


def test_wkm_is_evaluated_again_from_its_memory(run, tmp_path):
    copy = shutil.copytree(run("wkm"), tmp_path / "copy")
    assert main(["--mode=eval", f"--workdir={copy}"]) == 0
    first, again = (
        lines(copy / "episodes/knowledge" / f) for f in ("tuning.jsonl", "tuning.1.jsonl")
    )
    assert first == again
    assert all("knowledge" in step for episode in again for step in episode["steps"])


def test_what_a_model_writes_is_saved_and_not_written_twice(run, tmp_path):
    method, params = reopen(run("wkm"), "warm_start", {"wkm.writer": "model"})
    method.harness.progress = Progress(tmp_path)
    written = method.write(params)
    assert len(written) == 8 and any(knowledge.summaries for knowledge in written)

    method.harness.progress, method.prompts = Progress(tmp_path), None
    assert method.write(params) == written


def test_the_world_model_of_itp_r_stays_frozen(run):
    (_, first), (_, last) = (reopen(run("itp_r"), s) for s in ("warm_start", "actor_critic"))
    same = {r: np.array_equal(*(s[r]["params"]["embedding"] for s in (first, last))) for r in last}
    assert same == {"policy": False, "world_model": True}
    steps = [r["step"] for r in lines(run("itp_r") / "metrics.jsonl") if "critic" in r]
    assert steps == list(range(1, len(steps) + 1))


def test_the_actor_critic_resumes_between_iterations(run, tmp_path):
    method, params = reopen(run("itp_r"), "warm_up")
    h = method.harness
    h.progress = Progress(tmp_path)
    unbroken, costs = method.actor_critic(params), h.costs
    for folder in "rollouts.2", "actor_critic.2":
        shutil.rmtree(tmp_path / folder)
    h.progress, h.costs = Progress(tmp_path), Costs()
    chex.assert_trees_all_equal(method.actor_critic(params), unbroken)
    assert h.costs == costs


def test_the_heads_that_act_are_the_heads_that_learn(run):
    """In a bandit where horizon 2 pays 1 and the others nothing, the mean reward is 1/3."""
    method, params = reopen(run("itp_r"), "warm_up")
    h, planner = method.harness, method.planner()
    history = method.prompts.start(h.env.start(h.env.tasks("train")[0]).observation)

    def heads(params):
        return h.annotate("heads", params, [history], planner.heads, tuple[list[float], float])[0]

    def pull(k):
        move = Move(history.tokens, Plan(k, ()), h.chat.to_user[:1], 1 / 3, float(k == 2))
        return method.online_examples(Rollout([move], 0.0, False))

    before, value = heads(params)
    assert before[2] < 0.5 and value == 0
    settings = FitConfig(epochs=60, batch_size=3, learning_rate=0.003)
    loss = ActorCriticLoss(planner.digits, 0.01)
    policy = h.fit("bandit", params["policy"], list(map(pull, range(3))), loss, settings)
    after, value = heads({"policy": policy})
    assert after[2] > 0.9 and value == pytest.approx(1 / 3, abs=0.1)
