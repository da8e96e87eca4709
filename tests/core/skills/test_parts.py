"""The store, the edits and the budgets, each by itself."""

import copy
import random

import pytest

from comap_jax.core import Episode, Step
from comap_jax.core.skills import Library, Question, Skill, Unreadable, read_skills, text_of
from comap_jax.core.skills.editing import EDIT_FORM, apply_edits
from comap_jax.core.skills.embedding import load
from comap_jax.core.skills.library import SKILL_FORM
from comap_jax.inference.requests import Reply
from tests import vaults
from tests.prompted import CHAT


def skill(name, *steps, when="ever", kind="skill", links=()):
    return Skill(kind, name, when, list(steps or ["go"]), links)


def library(*skills):
    (made := Library({}, load("words"))).put(skills)
    return made


@pytest.mark.parametrize(
    ("reply", "lines"),
    [
        ("add: d", "abcd"),
        ("delete 1\nreplace 3: x\nadd: y", "bxy"),  # Numbers are those that were shown.
        ("Two edits:\n1. **Replace line 2:** x\n- `delete 3`", "ax"),
        ("None.", "abc"),
    ],
)
def test_edits(reply, lines):
    assert apply_edits("abc", reply, 3).lines == list(lines)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("", "no edit"),
        (EDIT_FORM, "no edit"),
        ("add: x\ndelete 4", "Line 4 does not exist"),
        ("delete 0", "Line 0 does not exist"),
        ("delete 1\nreplace 1: x", "edited twice"),
        ("replace 1", "needs a colon"),
        ("add: w\nadd: x\nadd: y", "3 edits, and the most is 2"),
    ],
)
def test_edits_that_do_not_apply(reply, cause):
    with pytest.raises(Unreadable, match=cause):
        apply_edits("abc", reply, 2)


def test_a_reply_is_read_without_its_reasoning_and_only_if_it_is_whole():
    tokens = CHAT.encode("<think>delete 1</think>add: x")
    assert text_of(CHAT, Reply(tokens, (), CHAT.to_user[0], 0.0)) == "add: x"
    assert text_of(CHAT, Reply(tokens, (), None, 0.0)) == ""


def test_skills_are_read_as_they_are_spelled():
    reply = "Sure.\n## **Plan: Boil**\n- When: cold\n1. take [[Pot]]\n* Wait: long\nBye."
    (found,) = read_skills(reply, "plan")
    assert found == Skill("plan", "Boil", "cold", ["take [[Pot]]", "Wait: long"])
    assert (read_skills(str(found), "plan"), found.references) == ([found], ["pot"])
    assert read_skills("none", "plan") == []
    for bad in "", "Plan: a\n- go", "Plan: a\nWhen: b", f"Plan: {SKILL_FORM}", str(skill("a")):
        with pytest.raises(Unreadable):
            read_skills(bad, "plan")


def test_a_record_of_another_kind_does_not_run_into_the_one_before():
    first, other, last = skill("a", "go"), skill("b", "stay", when="late", kind="trap"), skill("c")
    assert read_skills(f"{first}\n{other}\n{last}", "skill") == [first, last]


def test_a_known_name_is_an_update_that_keeps_its_links_and_sources():
    held = library(skill("b"))
    held.put([skill("A", "old", links=["b"])], ["train/1"])
    held.put([skill("a ", "new")], ["train/2"])
    assert held["a"][3:] == (["new"], ["b"], ["train/1", "train/2"])
    with pytest.raises(Unreadable, match="another kind"):
        held.put([skill("a", kind="trap")])


def test_no_writes_leave_a_dangling_link_or_a_cycle():
    rng, held, refusals = random.Random(0), library(), set()

    def depth(id):  # It raises on either fault.
        return 1 + max(map(depth, held[id].targets), default=0)

    for _ in range(300):
        names = rng.sample("abcdef", rng.randint(1, 2))
        steps = ([f"[[{x}]]" for x in rng.sample("abcdefg", rng.randint(0, 2))] for _ in names)
        before = copy.deepcopy(held.records)
        try:
            held.put([skill(name, *each) for name, each in zip(names, steps, strict=True)])
        except Unreadable as error:
            refusals.add(str(error)[:8])
            assert held.records == before
        assert all(depth(id) <= 6 for id in held.records)
    assert len(held.records) == 6 and refusals == {"No skill", "Skills r"}


def test_retrieval_takes_the_nearest_and_then_follows_links_both_ways():
    held = library(
        skill("boil", "[[fill]]", when="hot water"),
        skill("fill", when="empty pot"),
        skill("kitchens", kind="abstract", links=["boil"]),
        skill("swim", when="cold water"),
    )
    assert [s.id for s in held.retrieve("hot water", 1)] == ["boil", "fill", "kitchens"]
    assert [s.id for s in held.retrieve("hot water", 2, "skill")] == ["boil", "swim", "fill"]


def test_a_skill_is_shown_with_all_that_it_refers_to_or_not_at_all():
    chain = [skill(f"s{i}", *[f"[[s{i + 1}]]"] * 9) for i in range(40)]  # 9**40 paths.
    held = library(*chain, skill("s40"), skill("short"))
    wanted = [held["s0"], held["short"]]
    assert held.spell(wanted, lambda _: True).count("Skill: ") == 42
    assert held.spell(wanted, lambda text: len(text) < 500) == str(held["short"])


def test_a_question_keeps_to_its_room_and_shows_every_episode():
    rng, prompts = random.Random(0), vaults.method("skill_adam").prompts
    fixed = len(Question("Why?", str).prompt(prompts, 0))
    for _ in range(16):
        steps = (Step("go " * rng.randrange(50), "far " * rng.randrange(500)),) * rng.randint(1, 9)
        episodes = [Episode("t", False, 0.0, "Task: win", steps)] * rng.randrange(5)
        material = {"Notes": "note " * rng.randrange(2000), "Most edits": "3"}
        room = rng.choice([1, 7, 500, 2000])
        prompt = Question("Why?", str, material, episodes).prompt(prompts, room)
        assert len(prompt) <= fixed + room
        if room >= 500:
            text = CHAT.decode(prompt)
            assert text.count("Task: win (lost)") == len(episodes) and "Most edits:\n3" in text
