"""Role-Agent's two halves, with scripted replies."""

import collections
import contextlib
import json
import random

import pytest

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.errors import UserError
from comap_jax.inference.requests import Generate
from comap_jax.methods.grpo import Rollout
from comap_jax.methods.role_agent.config import RoleAgentConfig
from comap_jax.methods.role_agent.curriculum import Curriculum, Failure, Finding
from comap_jax.runner import inputs, stored
from comap_jax.types import nest
from comap_jax.workdir import Workdir
from tests import scripted
from tests.methods.iterative import method
from tests.scripted import Corridor, drive, says, walk

WIN = [says("right")] * 3
ANALYSIS = """**Type:** Walking in circles.
Explanation: It went back and forth.
3. Step: after command 2
Lesson: Keep going.
Query: back and forth"""


def failure(task, kind="walking in circles", query=""):
    return Failure(task, kind, f"Of {task}.", None, "", query)


def config(*layers):
    return resolve(smoke.get_config(), {"method.name": "role_agent"}, *layers)


def validate(*layers):
    with inputs.for_training(config(*layers)):
        pass


def prompts(requests):
    return [scripted.chat().decode(r.prompt) for r in requests if isinstance(r, Generate)]


@pytest.mark.parametrize(("limit", "horizon"), [(8, 1), (15, 1), (40, 2), (50, 2), (100, 5)])
def test_the_horizon_is_a_twentieth_of_the_step_limit(limit, horizon):
    assert method("role_agent", {"env.max_steps": limit}).horizon == horizon


def test_an_asked_model_predicts_from_the_history_alone():
    agent = method("role_agent", {"warm_start.joint": False, "role_agent.horizon": 2})
    backwards = [says("cell 3\ncell 4"), says("\ncell 2\n"), says("cell 9\ncell 2")]
    played, requests = drive(agent.roll_out("t", "cell 0"), WIN + backwards, Corridor())
    assert played.matches == [[5 / 6, 1], [1], [1]]
    for asked, unseen in zip(prompts(requests)[3:], ("cell 3", "cell 2", "cell 1"), strict=True):
        assert "predict the next 2" in asked and unseen not in asked.partition("cell 0")[2]


def test_a_joint_network_imagines_the_games_turns_between_its_own():
    agent = method("role_agent", {"role_agent.horizon": 2})
    backwards = map(says, ["cell 3", "cell 2", "walk", "cell 3", "cell 7", "walk", "cell 2"])
    played, requests = drive(agent.roll_out("t", "cell 0"), [*WIN, *backwards], Corridor())
    assert played.matches == [[5 / 6, 1], [1, 1], [1]]
    assert "cell 7" in prompts(requests)[-1] and "cell 1" not in prompts(requests)[-1]


def test_with_both_halves_off_it_is_gigpo():
    off = {"role_agent.horizon": 0, "role_agent.analysis": "off"}
    agent, gigpo = method("role_agent", off), method("gigpo")
    plays = WIN, [says("wait"), *WIN], [says("left")] * 8
    group = [drive(agent.roll_out("train/0", "cell 0"), said, Corridor())[0] for said in plays]
    assert agent.advantages(group) == gigpo.advantages(group)
    assert agent.review(0, {}, group) == gigpo.review(0, {}, group) and not agent.memory
    assert agent.choose_tasks(random.Random(0)) == gigpo.choose_tasks(random.Random(0))


def test_the_model_analyses_a_failure_and_picks_those_of_the_same_cause():
    analyst = method("role_agent").analyst
    earlier = [failure("a", "wrong place"), failure("b"), failure("c", query="forth")]
    earlier += failure("b"), failure("train/0")
    episode = walk(["right", "left", "right"])
    replies = [says(ANALYSIS), says("3, 1, 1 and 9")]
    (found, alike), requests = drive(analyst.by_model(earlier, episode), replies)

    told = "It went back and forth.", 2, "Keep going.", "back and forth"
    assert found == Failure("train/0", "walking in circles", *told)
    assert alike == ["a", "c"]
    listing = "1. walking in circles: Of c. \n2. walking in circles: Of b. \n3. wrong place: Of a. "
    assert listing in prompts(requests)[1]
    room = analyst.prompts.settings.context_length + analyst.room()
    assert all(r.temperature == 0.5 and len(r.prompt) + r.max_tokens <= room for r in requests)


@pytest.mark.parametrize("reply", ["", "go to desk 1", "Type: bad luck"])
def test_an_unreadable_analysis_is_not_replaced_by_the_rules(reply):
    analyst = method("role_agent").analyst
    assert drive(analyst.by_model([failure("a")], walk(["left"])), [says(reply)])[0] is None


def test_an_echo_of_the_question_is_no_analysis():
    analyst, episode = method("role_agent").analyst, walk(["left"])
    (question,) = prompts(drive(analyst.by_model([], episode), [says("")])[1])
    echo = question[question.index("Type:") :]
    assert drive(analyst.by_model([], episode), [says(echo)])[0] is None


def test_the_type_is_the_first_one_named_and_none_means_none():
    program = method("role_agent").analyst.by_model([failure("a")], walk(["left"]))
    replies = says("Type: wrong receptacle, not wrong place"), says("None: 1 has another cause.")
    (found, alike), _ = drive(program, list(replies))
    assert (found.type, alike) == ("wrong receptacle", [])


@pytest.mark.parametrize(
    ("actions", "kind", "step"),
    [
        (["right", "left", "right", "left"], "walking in circles", 3),
        (["jump", "jump", "jump"], "repeating a failed action", 2),
        (["right", "jump", "fly"], "unmet precondition", 2),
        (["", ""], "malformed action", 1),
        (["left", "left"], "exhausting the search", None),
    ],
)
def test_the_rule(actions, kind, step):
    earlier = [failure("same", kind), failure("other", "wrong place")]
    found, alike = method("role_agent").analyst.by_rule(earlier, walk(actions))
    assert (found.type, found.step, alike) == (kind, step, ["same"])


def test_priorities_fade_and_rise_and_the_memory_is_bounded():
    settings = RoleAgentConfig(decay=0.5, memory=2)
    before = Curriculum([failure("old")], {"a": 1.0, "faint": 0.015})
    after = before.after([Finding(failure("a"), ["b"]), Finding(failure("c"), ["b"])], settings)
    assert after.priorities == pytest.approx({"a": 0.65, "b": 0.7, "c": 0.15})
    assert [each.task for each in after.failures] == ["a", "c"]


def test_tasks_are_drawn_in_proportion_to_their_priorities():
    curriculum, rng = Curriculum([], {"a": 0.3, "b": 0.1}), random.Random(0)
    first = collections.Counter(curriculum.draw(1, rng)[0] for _ in range(2000))
    assert first["a"] / 2000 == pytest.approx(0.75, abs=0.03)
    assert sorted(curriculum.draw(5, rng)) == ["a", "b"]


def test_failures_change_which_of_many_tasks_are_played():
    agent = method("role_agent", {"role_agent.revisits": 0.5}, scripted.ENV)
    unaffected = agent.choose_tasks(random.Random(0))
    for task in "train/1", "train/2":
        agent.review(0, {}, [Rollout(walk(["left"], task))])
        agent.memory = json.loads(json.dumps(agent.memory))
    assert agent.memory["priorities"] == pytest.approx({"train/1": 0.47, "train/2": 0.15})
    tasks = agent.choose_tasks(random.Random(0))
    assert (sorted(tasks[:2]), tasks[2:]) == (["train/1", "train/2"], unaffected[:2])


@pytest.mark.parametrize(
    ("setting", "advice"),
    [({"role_agent.analysis": "model"}, "to rule or off"), ({"warm_start.joint": False}, "joint")],
)
def test_a_model_from_scratch_is_not_asked_for_what_it_cannot_give(setting, advice):
    with pytest.raises(UserError, match=advice):
        validate(setting)


def test_an_inherited_memory_brings_back_only_this_runs_training_tasks():
    agent = method("role_agent", {"role_agent.revisits": 1.0}, scripted.ENV)
    agent.memory = Curriculum([failure("tuning/0")], {"tuning/0": 9.0, "train/1": 1.0}).to_json()
    assert agent.curriculum() == ([], {"train/1": 1.0})
    assert "tuning/0" not in agent.choose_tasks(random.Random(0))


def test_a_share_of_revisits_that_rounds_to_no_task_is_refused():
    few = {"rl.tasks": 2}
    with pytest.raises(UserError, match="rounds to no task"):
        validate(few)
    for remedy in {"role_agent.revisits": 0.5}, {"role_agent.analysis": "off"}:
        validate(few, remedy)


@pytest.mark.parametrize(
    ("name", "joint", "fits"), [("eto", True, True), ("eto", False, False), ("sft", True, False)]
)
def test_an_inherited_policy_must_have_learned_the_turns_that_it_writes(
    tmp_path, name, joint, fits
):
    theirs = config({"method.name": name, "warm_start.joint": joint})
    Workdir(tmp_path).write_manifest({"config": nest(theirs.values)})
    Workdir(tmp_path).write_results({"stages": ["warm_start"]})
    ours = config({"init_from": str(tmp_path)})
    stored.origin(resolve(ours, {"role_agent.horizon": 0}))
    with contextlib.nullcontext() if fits else pytest.raises(UserError, match="has not learned"):
        stored.origin(ours)
