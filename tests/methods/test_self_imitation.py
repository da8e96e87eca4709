import random

import pytest

from comap_jax.errors import UserError
from comap_jax.methods.self_imitation import without_loops
from tests.scripted import walk
from tests.trained import method, says, taught


def cut(actions, markov, shows_effects=True):
    prompts = method("self_imitation", **{"prompt.markov": markov}).prompts
    prompts.env.shows_effects = shows_effects
    return [step.action for step in without_loops(walk(actions), prompts).steps]


@pytest.mark.parametrize("markov", [True, False])
def test_rejected_and_idle_steps_are_cut(markov):
    assert cut(["jump", "right", "wait", "walk", "fly", "right"], markov) == [
        "right",
        "walk",
        "right",
    ]


def test_a_detour_is_cut_only_if_the_observation_is_the_whole_state():
    actions = ["left", "right", "right", "right", "right"]
    assert (cut(actions, True), cut(actions, False)) == (["right"] * 3, actions)


def test_a_step_that_may_have_a_hidden_effect_is_kept():
    kept = cut(["jump", "right", "wait", "wait", "right", "right"], False, shows_effects=False)
    assert kept == ["right", "wait", "wait", "right", "right"]


def test_a_cut_episode_replays_to_the_same_win():
    rng = random.Random(0)
    for markov in [True, False] * 50:
        actions = ["right"]
        while not walk(actions).success:
            actions.append(rng.choice(["right", "right", "left", "wait", "jump"]))
        shorter = cut(actions, markov)
        assert walk(shorter).success and (not markov or len(shorter) == 3)


def test_the_buffer_holds_the_demonstrations_and_each_tasks_shortest_win():
    learner = method("self_imitation")
    learner.keep_wins([walk(["left", *["walk"] * 4]), walk(["wait"], "train/1")])
    learner.keep_wins([walk(["walk"] * 3), walk(["left", *["right"] * 4])])
    learner.imitate([])
    (fit,) = learner.harness.backend.fits
    assert sorted(action for *_, action in taught(fit.data)) == ["right"] * 3 + ["walk"] * 3


@pytest.mark.parametrize(("reply", "spent"), [("wait", 18), ("right", 15)])
def test_a_round_never_passes_its_steps_and_the_next_goes_on_to_new_tasks(reply, spent):
    keys = {"self_imitation.steps": 20, "env.max_steps": 6}
    learner = method("self_imitation", lambda *_: says(reply), **keys)
    first = learner.play({})
    assert learner.harness.costs.env_steps == spent
    assert learner.play({})[0].task_id not in {episode.task_id for episode in first}


def test_a_lost_task_is_tried_again():
    replies = iter(["right"] * 6 + ["wait"] * 99)
    keys = {"self_imitation": {"steps": 18, "attempts": 2}, "env.max_steps": 6, "rollout.slots": 1}
    played = method("self_imitation", lambda *_: says(next(replies)), **keys).play({})
    assert [episode.success for episode in played] == [True, True, False, False]
    assert played[2].task_id == played[3].task_id


def test_a_round_too_short_for_one_episode_is_refused():
    learner = method("self_imitation", **{"self_imitation.steps": 5, "env.max_steps": 6})
    with pytest.raises(UserError, match="at least an episode's 6"):
        learner.validate(learner.config, learner.harness.env)
