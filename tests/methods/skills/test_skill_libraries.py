"""EvolvingBrain, SkillPyramid and the flat library that is their control."""

import pytest

from tests import scripted, vaults
from tests.vaults import evaluate, prompts, rule, train

ONE_ROUND = {"skills.rounds": 1}


def learned(name, *ablations, settings=ONE_ROUND, **replies):
    return train(vaults.method(name, settings | {"method.ablations": ablations or None}, **replies))


def links(built):
    return {skill.id: sorted(skill.targets) for skill in built.library.of()}


def test_both_have_one_flat_library_which_learns_from_wins_and_shows_the_nearest():
    settings = ONE_ROUND | {"skills.retrieved": 1}
    one, other = (learned(n, "flat", settings=settings) for n in vaults.METHODS[1:3])
    assert one.memory == other.memory and links(one) == {"blue skill": [], "red skill": []}
    assert one.library["red skill"].sources == ["train/red/1"]
    evaluate(one)
    assert [rule("red") in text for text in one.asked[-4:]] == [True, True, False, False]


def test_shared_steps_move_down_and_the_pattern_moves_up():
    built = learned("skill_pyramid")
    assert links(built) == {
        "approach": [],
        "blue skill": ["approach"],
        "passwords": ["blue skill", "red skill"],
        "red skill": ["approach"],
    }
    assert len(prompts(built, "atomic", "abstract")) == 2  # One group.
    assert evaluate(built)["unreadable_acting_share"] == 0
    composing, acting = prompts(built, "compose")[-1], built.asked[-1]
    assert composing.index("Abstract: ") < composing.index("Atomic: ")
    assert "composed blue" in acting and "- come close" in acting and rule("red") not in acting


@pytest.mark.parametrize(
    ("ablation", "gone"),
    [("no_atomic", "approach"), ("no_abstract", "passwords"), ("no_growth", "composed red skill")],
)
def test_the_pyramids_ablations(ablation, gone):
    assert gone in links(learned("skill_pyramid", settings={}))
    assert gone not in links(learned("skill_pyramid", ablation, settings={}))


def test_a_composed_skill_is_kept_only_if_it_resolves_and_wins():
    for step, is_kept in ("shout", False), (rule("red"), True):
        built = learned("skill_pyramid", compose=f"Skill: x\nWhen: y\n- {step}")
        built.batch = lambda _: ["train/red/0"]
        assert ("x" in links(train(built, ["round_1"]))) == is_kept

    dangling = learned("skill_pyramid", settings={}, compose="Skill: x\nWhen: y\n- [[flying]]")
    record = evaluate(dangling)  # It falls back on the retrieved skills.
    assert (record["success_rate"], record["unreadable_acting_share"]) == (1, 1)
    assert "x" not in links(dangling)


def test_a_blocked_task_is_replayed_with_its_trap_and_then_yields_linked_skills():
    built = learned("evolving_brain")
    replays = prompts(built, "action")[4:]
    assert [text.count("Trap: ") for text in replays] == [1, 1]
    assert links(built)["red plan"] == ["red action", "red trap"]
    assert links(built)["passwords"] == [id for id in links(built) if id != "passwords"]
    assert built.library["red plan"].sources == ["train/red/0", "train/red/1"]


@pytest.mark.parametrize("replays", [0, 3])
def test_an_episode_with_a_problem_is_never_accepted_even_if_it_wins(replays):
    trap = "Trap: slow\nWhen: ever\n- Mechanism: a\n- Cause: b\n- Repair: c"
    settings = ONE_ROUND | {"evolving_brain.replays": replays}
    built = learned("evolving_brain", settings=settings, trap=trap)
    assert len(prompts(built, "action")) == len(prompts(built, "trap")) == 4 * (1 + replays)
    assert not prompts(built, "plan") and ("Trap: slow" in prompts(built, "trap")[-1]) == (
        replays > 0
    )


def test_a_trap_needs_its_three_parts():
    built = learned("evolving_brain", trap="Trap: slow\nWhen: ever\n- Cause: b")
    assert not links(built) and evaluate(built)["unreadable_share"] == 1


def test_retrieval_begins_at_the_plans_neighbours_and_can_leave_out_traps():
    settings = ONE_ROUND | {"skills.retrieved": 1}
    built = learned("evolving_brain", settings=settings)
    plan = built.library["blue plan"]
    assert [built.retrieve("red trap", p)[0].id for p in (None, plan)] == ["red trap", "blue trap"]
    without = learned("evolving_brain", "no_traps", settings=settings)
    assert {skill.kind for skill in without.retrieve("red trap", plan)} <= {
        "plan",
        "action",
        "domain",
    }


@pytest.mark.parametrize(
    ("ablations", "advice"),
    [(None, [None, "0", None, "0", "0", "1"]), (("always_retrieve",), [*"012345"])],
)
def test_the_gate_gives_no_advice_the_previous_or_new(ablations, advice):
    needs, merged = iter(["keep", "new", "none", "keep", "banana", "new"]), iter("012345")
    replies = {"notes": lambda _: f"Need: {next(needs)}", "merge": lambda _: next(merged)}
    settings = {"method.ablations": ablations}
    built = vaults.method("evolving_brain", settings, scripted.Corridors(), **replies)
    built.memory = learned("evolving_brain").memory
    record, (episode,) = built.evaluate({}, "tuning", ["tuning/0"])
    assert [step.info.get("knowledge") for step in episode.steps] == advice
    assert record["unreadable_acting_share"] == 1 / 6
    assert "Your notes:\nNeed: keep" in prompts(built, "action")[4]  # The unreadable ones are not.
