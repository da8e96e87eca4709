"""A round's world model replaces the old one only if it predicts held-out steps better."""

import pytest

from comap_jax.core import Episode, Step
from comap_jax.core.challenge import lower_bound
from tests.methods.comap import corridor
from tests.methods.comap_search.corridor import PARAMS, searching, truth
from tests.scripted import chat, says


def test_the_bound_is_the_beta_quantile():
    assert lower_bound(0, 0) == pytest.approx(0.05)
    assert lower_bound(9, 0) == pytest.approx(0.05**0.1)  # Beta(10, 1) has the CDF x^10.
    assert lower_bound(80, 20) > lower_bound(8, 2) > lower_bound(7, 3)


def is_trained(method):
    return bool(method.harness.backend.players[-1].get("world_model"))


@pytest.mark.parametrize(("old", "new", "replaced"), [(0, 1, True), (1, 0, False), (1, 1, False)])
def test_search_keeps_the_better_model_and_the_wins_that_it_imagined(old, new, replaced):
    def world(cell, action):
        return truth(cell, action) if (new if is_trained(method) else old) else ("cell 9", 1.0)

    keys = {"challenge.episodes": 2, "self_imitation.steps": 8, "comap_search.imagined_tasks": 0}
    method = searching(world=world, **keys, **{"comap_search.imagined_states": 0})
    method.memory["_imagined"] = [corridor.WON.to_json()]
    assert bool(method.train_round(1, PARAMS)["world_model"]) == replaced
    assert len(method.memory["_imagined"]) == (not replaced)

    held_out = list(method.memory["_held_out"])
    method.train_round(2, PARAMS)
    assert method.memory["_held_out"] == held_out
    assert {episode["task_id"].split("/")[0] for episode in held_out} == {"tuning"}
    assert {episode["task_id"].split("/")[0] for episode in method.memory["_real"]} == {"train"}


@pytest.mark.parametrize(("new", "imagined"), [("cell 0", "cell 0"), ("cell 7", "a wall")])
def test_comap_imagines_its_first_labels_again_with_a_winner_alone(new, imagined):
    def model(request):
        text = "wait" if request.role == "policy" else new if is_trained(method) else "cell 9"
        return says(text)._replace(stop=chat().to_user[0])

    method = corridor.comap(model=model, **{"challenge.episodes": 1, "rounds.episodes": 1})
    label = {"imagined": "a wall", "revised": True, "info": {"draft_ids": says("left").tokens}}
    episode = Episode("t", True, 1, "cell 0", (Step("right", "cell 1", **label),))
    method.memory["_labelled"] = [episode.to_json()]
    params = method.train_round(corridor.PARAMS)
    assert method.memory["_labelled"][0]["steps"][0]["imagined"] == imagined
    for role in "world_model", "teacher":
        assert (params[role] != corridor.PARAMS[role]) == (new == imagined)
