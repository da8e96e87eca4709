import itertools
import math

import pytest

from comap_jax.core import UserError
from comap_jax.core.skills import Trial
from comap_jax.methods.skill_adam import SkillAdamConfig, edit_budget, next_variance, passes
from tests import scripted, vaults
from tests.vaults import evaluate, prompts, rule, train

HARM = f"replace 1: {rule('blue', 'pear')}"


def adam(settings=None, **replies):
    """Its first document has the blue rule, so it wins three of the four training tasks."""
    return train(vaults.method("skill_adam", settings, **replies))


def in_turn(*replies):
    remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda _: next(remaining)


def test_one_win_gained_among_ten_leaves_three_edits():
    variance = next_variance(0, [1] + [0] * 9)
    assert (variance, edit_budget(variance, SkillAdamConfig())) == (pytest.approx(0.01), 3)
    assert next_variance(variance, [1]) == pytest.approx(0.009)
    assert [edit_budget(v, SkillAdamConfig()) for v in (0, 0.025, 0.049, 9)] == [4, 2, 1, 1]


@pytest.mark.parametrize(("ties", "share"), [(True, 0.59), (False, 0.41)])
def test_with_independent_seeds_a_useless_edit_would_often_pass(ties, share):
    passed = sum(
        math.comb(10, old) * math.comb(10, new)
        for old, new in itertools.product(range(11), repeat=2)
        if passes(Trial([], [], (), [new - old], [new - old]), ties)
    )
    assert round(passed / 4**10, 2) == share


def test_the_gate_needs_a_gain_in_one_metric_and_no_drop_in_the_other():
    cases = ([0], [0.5]), ([1], [-0.5]), ([-1], [0.5]), ([0], [0.1, 0.2, -0.3])
    assert [passes(Trial([], [], (), *case), False) for case in cases] == [True, *[False] * 3]


@pytest.mark.parametrize("gate", ["same_batch", "held_out"])
def test_both_documents_play_with_the_same_seeds(gate, monkeypatch):
    submit, seeds = scripted._Engine.submit, {}

    def watched(engine, slot, request, seed):
        seeds.setdefault(engine.backend.phase, []).append(seed)
        submit(engine, slot, request, seed)

    monkeypatch.setattr(scripted._Engine, "submit", watched)
    adam({"skill_adam.gate": gate, "skills.tasks": 2, "skills.rounds": 1}, edit="add: be calm")
    old = seeds["held_out" if gate == "held_out" else "episodes"][-2:]
    assert seeds["trials"] == old and len(set(old)) == 2


def test_a_useful_edit_is_accepted_and_shrinks_the_next_budget():
    built = adam()
    assert built.memory["lines"] == [rule("blue"), rule("red")]
    rounds = [(r["success_rate"], r["own_gain"], r["budget"]) for r in built.rows[1:]]
    assert rounds == [(0.75, 0.25, 4), (1, 0, 2)]  # The variance of 1, 0, 0, 0 is 0.25.
    assert built.memory["variance"] == pytest.approx(0.9 * 0.025)  # An empty patch counts.
    assert "Most edits:\n2" in prompts(built, "edit")[1]
    assert adam({"method.ablations": ("fixed_budget",)}).rows[-1]["budget"] == 4


def test_a_harmful_edit_is_rejected_counts_in_the_variance_and_is_logged():
    built = adam({"skill_adam.ties": True}, edit=HARM)
    assert built.memory["lines"] == [rule("blue")] and evaluate(built)["success_rate"] == 0.5
    assert [row["own_gain"] for row in built.rows[1:]] == [0, 0]
    assert built.memory["variance"] == pytest.approx(0.9 * 0.025 + 0.025)
    logged = "shut | open | vaults stay shut | give the word (rejected)"
    assert [logged in text for text in prompts(built, "edit")] == [False, True]
    assert not prompts(adam({"method.ablations": ("no_problem_log",)}), "log")


def test_without_a_gate_it_does_its_harm():
    built = adam({"skill_adam.gate": "none"}, edit=HARM)
    assert evaluate(built)["success_rate"] == 0 and "own_gain" not in built.rows[-1]


@pytest.mark.parametrize("ties", [False, True])
def test_a_tie(ties):
    built = adam({"skill_adam.ties": ties}, edit="add: be calm")
    assert built.memory["accepted"] == [ties] * 2 and ("be calm" in built.memory["lines"]) == ties


def test_a_patch_is_asked_for_three_times_and_then_leaves_the_variance_alone():
    built = adam(edit=in_turn("delete 7", f"add: {rule('red')}", "add: " + "so " * 1020))
    asked = prompts(built, "edit")
    assert len(asked) == 2 + 3 and "Line 7 does not" in asked[1] and "too long" in asked[-1]
    assert built.memory["variance"] == pytest.approx(0.025)
    assert built.memory["accepted"] == [True, False]


def test_it_stops_after_rejections_in_a_row_once_something_was_accepted():
    settings = {"skills.rounds": 6, "skill_adam.patience": 2}
    built = adam(settings, edit=in_turn(HARM, HARM, f"add: {rule('red')}", HARM))
    assert built.memory["accepted"] == [False, False, True, False, False]


def test_the_writer_never_sees_the_held_out_tasks():
    built = adam({"skill_adam.gate": "held_out", "skills.tasks": 2})
    written = " ".join(prompts(built, "draft", "edit", "log"))
    goals = {
        t: vaults.Vault(t).observation.splitlines()[-1] for t in vaults.Vaults().tasks("train")
    }
    assert {task for task, goal in goals.items() if goal not in written} == set(built.batch(0))
    with pytest.raises(UserError, match="more training tasks"):
        built.validate(adam({"skill_adam.gate": "held_out"}).config, vaults.Vaults())
