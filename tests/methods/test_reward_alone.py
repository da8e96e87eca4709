"""Learning with no demonstrations, and what a run says when reward teaches nothing."""

import dataclasses

import pytest

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.core import Episode, Step, UserError, metrics
from tests import scripted
from tests.methods.iterative import method
from tests.runs import config_from
from tests.scripted import says, walk

ALONE = {"data.demonstrations": None}
START = {"policy": [], "reference": []}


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
