import collections
import random

import pytest

from comap_jax.errors import UserError
from comap_jax.methods.self_imitation import without_loops
from tests.scripted import Corridors, walk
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


@pytest.mark.parametrize(("reply", "steps"), [("wait", 2), ("jump", 3), ("left", 6)])
def test_a_training_episode_ends_once_it_has_shown_nothing_new_for_so_long(reply, steps):
    keys = {"self_imitation.patience": 2, "env.max_steps": 6}
    learner = method("self_imitation", lambda *_: says(reply), **keys)
    (episode,) = learner.play_batch({}, [("train/0", 0)])
    assert len(episode.steps) == steps


class Synonyms(Corridors):
    has_symmetry = True

    def symmetry(self, episode, rng):
        return lambda text: text.replace("right", "walk")


@pytest.mark.parametrize("stage", ["warm_start", "round_1"])
def test_each_pass_rewrites_its_own_share_of_the_episodes(stage):
    fit = {"epochs": 200, "batch_size": 4}
    keys = {"self_imitation": {"augment": 0.25, "steps": 0, **fit}, "warm_start.policy": fit}
    learner = method("self_imitation", env=Synonyms(), **keys, **{"warm_start.joint": False})
    learner.train(stage, {"policy": []})
    (trained,) = learner.harness.backend.fits
    actions = collections.Counter(action for *_, action in taught(trained.data))
    assert actions.total() == 600 and actions["walk"] == pytest.approx(150, abs=45)
    assert trained.settings.epochs == 1


def test_an_augmented_warm_start_is_not_shared_and_needs_a_symmetry():
    learner = method("self_imitation", **{"self_imitation.augment": 0.5})
    assert learner.warm_start_key(learner.config) is None
    assert learner.warm_start_key(method("self_imitation").config) == "imitation"
    with pytest.raises(UserError, match="no symmetry"):
        learner.validate(learner.config, learner.harness.env)
