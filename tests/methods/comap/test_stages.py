"""What the agent and its learning must not depend on."""

import dataclasses
import random

import chex
import numpy as np
import pytest

from comap_jax import make_env
from comap_jax.envs import Game
from comap_jax.methods.comap import evaluation
from comap_jax.modes import assembly
from comap_jax.training import checkpoints
from comap_jax.workdir import Workdir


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
    assert [episode.steps for episode in blind] == [episode.steps for episode in episodes]
