"""Learning with no demonstrations, and what a run says when reward teaches nothing."""

import dataclasses
import sys

import pytest

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.core import Episode, Step, UserError, metrics
from comap_jax.main import main
from tests import scripted
from tests.methods.iterative import method
from tests.runs import config_from, results
from tests.scripted import says, walk

ALONE = {"data.demonstrations": None}
START = {"policy": [], "reference": []}
GAME = """
class Game:
    observation = "Press."

    def step(self, action):
        return "Nothing.", 0.0, False, False

class Button:
    instruction, max_steps, splits = "Press.", 2, ("train", "tuning")

    def tasks(self, split):
        return [f"{split}/{i}" for i in range(4)]

    def start(self, task):
        return Game()

    def is_rejection(self, observation):
        return False
"""


def test_none_means_the_same_in_a_flag_and_in_a_file():
    flags = ["--config.method.name=grpo", "--config.data.demonstrations=none"]
    in_file = resolve(smoke.get_config(), {"method.name": "grpo", "data.demonstrations": "none"})
    assert config_from("smoke", flags).data.demonstrations is in_file.data.demonstrations is None


@pytest.mark.parametrize("name", ["sft", "comap", "eto", "react"])
def test_a_method_that_needs_demonstrations_names_those_that_do_not(name):
    with pytest.raises(UserError, match="grpo, gigpo, self_imitation and comap_search"):
        resolve(smoke.get_config(), ALONE, {"method.name": name})


@pytest.mark.parametrize("name", ["grpo", "gigpo", "self_imitation"])
def test_the_warm_start_is_the_model_itself_and_mixed_play_trains_it(name, capsys):
    def model(request):
        return says("right" if len(agent.harness.backend.requests) % 5 else "wait")

    agent = method(name, ALONE | {"env.max_steps": 3, "rollout.slots": 1}, model=model)
    assert agent.train("warm_start", START) == START
    assert "policy" in agent.train("round_1", START)["policy"]
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "reply", "why"),
    [
        ("grpo", "right", "every episode was won"),
        ("gigpo", "", "no parsable action"),
        ("grpo", "jump", "rejected most actions"),
        ("grpo", "wait", "played the same way"),
        ("self_imitation", "jump", "rejected most actions"),
    ],
)
def test_a_round_that_learns_nothing_says_why_once(name, reply, why, capsys):
    agent = method(name, ALONE, model=lambda request: says(reply))
    agent.train("round_1", START)
    (warning,) = agent.harness.warnings
    assert "nothing is being learned" in warning and why in warning
    assert capsys.readouterr().err.count(warning) == 1


def test_lost_episodes_are_told_from_cut_ones():
    def why(**end):
        steps = [(Step(action, "cell 0", **end),) for action in ("wait", "left")]
        return metrics.why_alike([Episode("t", False, 0, "", s) for s in steps], env)

    env, won = scripted.Corridors(), dataclasses.replace(walk(["right"] * 3), task_id="other")
    assert why(done=True).startswith("all were lost.")
    assert why(done=False) == why(done=True, truncated=True) != why(done=True)
    assert "always won or always lost" in metrics.why_alike([won, walk(["wait"])], env)


@pytest.mark.slow
def test_a_game_with_no_expert_goes_through_every_mode(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lone_button.py").write_text(GAME)
    keys = "env.name=lone_button:Button", "env.max_steps=2", "method.name=comap_search"
    keys += "self_imitation.rounds=1", "self_imitation.steps=8", "warm_start.rollouts=4"
    flags = ["--config=smoke", *(f"--config.{key}" for key in keys)]
    assert main([*flags, "--workdir=run"]) == 2
    assert (alone := "--config.data.demonstrations=none") in capsys.readouterr().err

    assert main([*flags, alone, "--mode=check"]) == 0
    assert "Set model.name to a pretrained model" in capsys.readouterr().err
    assert main([*flags, alone, "--workdir=run"]) == 0
    assert results(tmp_path / "run")["costs"]["training"]["expert_queries"] == 0
    for mode in ["eval"], ["export", "--output=out"], ["report"]:
        assert main(["--workdir=run", "--mode", *mode]) == 0
    assert "round_1: No episode was won" in (tmp_path / "run/report.html").read_text()
