import collections
import random

import pytest

from comap_jax.core.skills import Unreadable
from comap_jax.methods.harness_search import Setup, draw_parent, read_setup
from tests import scripted, vaults
from tests.prompted import Asked
from tests.vaults import evaluate, prompts, rule, train

TREE = {"harness_search.tree": True}


def search(settings=None, **replies):
    return train(vaults.method("harness_search", settings, **replies))


def turns_with(*lines, **replies):
    """Plays a corridor with a document, and returns the turns of each request."""
    settings, shown = {"prompting.examples": 1, "env.max_steps": 3}, {"action": "right"} | replies
    built = train(
        vaults.method("harness_search", settings, scripted.Corridors(), **shown), ["start"]
    )
    built.memory["lines"] += lines
    _, (episode,) = built.evaluate({}, "tuning", ["tuning/0"])
    return [Asked.of(request).turns for request in built.harness.backend.requests], episode


def test_a_document_is_typed():
    lines = ["history = 9", "think = True", "look first", "history=2", "__import__('os').abort()"]
    assert read_setup(lines) == (Setup(history=2, think=True), f"look first\n{lines[-1]}")
    for line in "max_steps = 99", "history = 0", "examples = 1 + 1", "review = maybe":
        with pytest.raises(Unreadable, match="A setting is wrong"):
            read_setup([line])


def test_the_settings_shape_the_prompt():
    assert turns_with()[0][-1][0].startswith("An example")
    asked, _ = turns_with("examples = 0", "history = 1", "observation = 1", "instruction = Hurry.")
    assert asked[-1] == ["cell 0", "right", "cell\n\nHurry."]


def test_thinking_and_reviewing():
    def action(text):
        return "right" if text.endswith("better one: left") else "left"

    asked, episode = turns_with("think = true", "review = true", think="East.", action=action)
    assert len(asked) == 3 * 3 and "Your thought: East." in asked[1][-1]
    assert episode.success and {step.draft for step in episode.steps} == {"left"}


def test_the_chain_takes_any_edit_that_is_well_formed_within_a_shrinking_budget():
    built = search({"skills.rounds": 3, "harness_search.edits": 5}, edit="add: be rash")
    assert [row["budget"] for row in built.rows] == [5, 3, 1]
    assert built.memory["lines"][3:] == ["be rash"] * 3 and "own_gain" not in built.rows[0]
    assert "0.1: add: be rash (won 50%)" in prompts(built, "edit")[1]
    assert len(search(edit="add: max_steps = 99").memory["versions"]) == 1


def test_parents_are_drawn_by_their_distance_from_half_won():
    rng, nodes = random.Random(0), [{"success": s} for s in (0.5, 0.5, 0.0, 0.85)]
    drawn = collections.Counter(draw_parent(nodes, rng) for _ in range(4000))
    expected = [0.2, 0.8 * 0.05, 0.8 * 0.55, 0.8 * 0.4]
    assert [drawn[i] / 4000 for i in range(4)] == pytest.approx(expected, abs=0.025)


def test_the_reflector_revises_a_child_and_the_best_version_is_kept():
    built = search(TREE | {"skills.rounds": 1})
    found = [(node["path"], node["gain"]) for node in built.memory["versions"]]
    assert found == [([0], 0), ([0, 1], 0.25), ([0, 1, 2], 0.5)]
    assert built.rows[0]["own_gain"] == 0.5 and "by +25%" in prompts(built, "reflect")[0]
    alone = search(TREE | {"skills.rounds": 1, "method.ablations": ("no_reflector",)})
    assert evaluate(alone)["success_rate"] == 0.5


def test_a_harmful_version_stays_in_the_tree_and_is_not_kept():
    built = search(TREE, edit=f"add: instruction = {rule('red', 'pear')}", reflect="none")
    root, child, *_ = built.memory["versions"]
    assert child["gain"] == -0.25 and built.memory["lines"] == root["lines"]
    assert [row["own_gain"] for row in built.rows] == [0, 0]


@pytest.mark.parametrize("ablations", [None, ("no_crossover",)])
def test_crossover_shows_the_best_of_the_other_branches(ablations, monkeypatch):
    parents, notes = iter([0, 0, 0, 1]), iter(["a", "b", rule("red"), "d"])
    monkeypatch.setattr("comap_jax.methods.harness_search.draw_parent", lambda *_: next(parents))
    settings = TREE | {"skills.rounds": 4, "method.ablations": ablations}
    built = search(settings, edit=lambda _: f"add: {next(notes)}", reflect="none")
    shown = [rule("red") in text for text in prompts(built, "edit")]
    assert shown == [False, False, False, not ablations]
