"""Streams of tasks, with scripted replies."""

import itertools
import random
import re
import xml.etree.ElementTree as ET

import pytest

from comap_jax.config import resolve
from comap_jax.core.harness import Progress
from comap_jax.core.skills.summaries import Summary
from comap_jax.errors import EnvFault, UserError
from comap_jax.evaluation import procedures
from comap_jax.evaluation.report import write_report
from comap_jax.methods.proplay.graph import Procedure
from tests import kitchen, prompted

TASKS = kitchen.Kitchen().tasks("tuning")


def build(answer=kitchen.cook, env=None, folder=None, **settings):
    built = prompted.method(
        "proplay", lambda a: answer(a.turns), {"proplay": settings}, env or kitchen.Kitchen()
    )
    built.harness.progress, built.kept = Progress(folder), {}
    built.harness.keep = built.kept.update
    return built


def column(record, key):
    return [row[key] for row in record["stream"]]


def asked_for(kind, asked):
    return [each.last for each in asked if kitchen.kind(each.turns) == kind]


def test_the_graph_grows_and_changes_later_plans():
    record, episodes, asked = prompted.evaluate(build(), TASKS)
    take, heat, serve = "Take it", "Heat it", "Serve it"
    assert column(record, "plan") == [[], [take, heat], [take, heat, serve], [take, heat, serve]]
    assert prompted.actions(episodes[0]) == ["take", "wait", "spill"]
    assert column(record, "reward") == pytest.approx([1 / 3, 2 / 3, 1, 1])
    assert column(record, "procedures") == [1, 2, 3, 3]
    assert column(record, "transitions") == [0, 1, 2, 2]
    assert record["graph"]["nodes"][1] == {"name": heat, "body": "1. heat the {drink}"}
    assert record["graph"]["edges"] == [
        {"source": 0, "target": 1, "count": 3, "reward": pytest.approx(2 / 3 + 1 + 1)},
        {"source": 1, "target": 2, "count": 2, "reward": 2},
    ]
    assert episodes[1].steps[0].info["knowledge"] == "1. Take it\n   - take\n2. Heat it\n   - heat"
    assert (record["success_rate"], record["planned_share"], record["inductions"]) == (0.5, 0.75, 4)
    assert (record["acting_costs"]["env_steps"], record["acting_costs"]["expert_queries"]) == (
        12,
        0,
    )

    # Two goals share five of their six words, so their cosine is 5/6. For the last task, the first
    # record is 2/3 of one goal plus another: (5/6)(5/3) / sqrt(4/9 + 1 + (4/3)(5/6)) = 0.8688.
    *_, last = asked_for("preplay", asked)
    assert (
        "Take it -> Heat it (reliability for this task 0.87, uses 2)\n"
        "Heat it -> Serve it (reliability for this task 0.83, uses 1)"
    ) in last
    expected = [None, None, (5 / 6 + 0) / 2, (0.868810 + 5 / 6) / 2]
    assert column(record, "plan_reliability") == pytest.approx(expected, abs=1e-5)
    assert "Helped: take (+0.33); wait\nFailed: spill (lost the game)" in last
    assert asked_for("induction", asked)[-1].count("Task: ") == 4


def test_a_benchmarks_own_stream_keeps_its_order():
    env = kitchen.Kitchen()
    env.streams = ("tuning",)
    for tasks in TASKS, TASKS[::-1]:
        assert column(build(env=env).evaluate({}, "tuning", tasks)[0], "task") == tasks


def test_no_split_learns_from_another_and_the_order_follows_the_seed():
    built = build()
    first, again = (built.evaluate({}, split, TASKS)[0] for split in ("tuning", "test"))
    assert column(again, "procedures") == column(first, "procedures") == [1, 2, 3, 3]
    assert built.kept["episodes"] == 4
    assert built.memory == {"examples": []}
    built.harness.config = resolve(built.config, {"seed": 1})
    other = column(built.evaluate({}, "tuning", TASKS)[0], "task")
    assert other != column(first, "task") and sorted(other) == sorted(TASKS)


def test_a_batch_is_planned_from_one_memory():
    record, _, _ = prompted.evaluate(build(batch=3), TASKS)
    assert column(record, "plan") == [[], [], [], ["Take it", "Heat it"]]
    assert record["inductions"] == 4


@pytest.mark.parametrize(
    ("switch", "gone", "left", "sizes"),
    [
        ("graph", "Known procedures", "What went wrong", (0, 0, 0)),
        ("transitions", "Take it -> Heat it", "Procedure: Heat it", (3, 0, 4)),
        ("reliability", "reliability", "Take it -> Heat it (uses 2)", (3, 2, 4)),
    ],
)
def test_each_switch_takes_away_its_part(switch, gone, left, sizes):
    record, _, asked = prompted.evaluate(build(**{switch: False}), TASKS)
    assert not any(gone in turn for each in asked for turn in each.turns)
    assert left in asked_for("preplay", asked)[-1]
    assert (record["procedures"], record["transitions"], record["inductions"]) == sizes


def test_without_a_plan_the_agent_reads_the_library():
    def answer(turns):
        return "No idea." if kitchen.kind(turns) == "preplay" else kitchen.cook(turns)

    record, _, asked = prompted.evaluate(build(answer), TASKS[:2])
    first, *_, last = (each.turns[0] for each in asked if kitchen.kind(each.turns) == "action")
    assert first.startswith("A kitchen.") and "Procedure: Take it\n1. take the {drink}" in last
    assert record["planned_share"] == 0


@pytest.mark.parametrize(("reply", "inductions"), [("take", 4), ("wait", 0)])
def test_nothing_is_learned_from_an_unreadable_reply_or_without_a_reward(reply, inductions):
    record, _, asked = prompted.evaluate(build(lambda turns: reply), TASKS)
    assert (record["inductions"], record["empty_inductions"]) == (inductions, inductions)
    assert (record["procedures"], asked_for("preplay", asked)) == (0, [])
    assert column(record, "unread") == [reply if inductions else None] * 4


def test_a_resume_asks_only_for_what_was_open_and_ends_the_same(tmp_path):
    whole = build()
    *expected, everything = prompted.evaluate(whole, TASKS)
    # The requests are 3 actions and an induction, and then a preplay before each such group.
    for stop, saved in (2, 0), (3, 3), (6, 4), (13, 13), (14, 14), (18, 18):
        turns, folder = itertools.count(), tmp_path / str(stop)

        def dying(prompt, stop=stop, turns=turns):
            if next(turns) == stop:
                raise KeyboardInterrupt
            return kitchen.cook(prompt)

        with pytest.raises(KeyboardInterrupt):
            prompted.evaluate(build(dying, folder=folder), TASKS)
        resumed = build(folder=folder)
        *found, asked = prompted.evaluate(resumed, TASKS)
        assert (found, resumed.kept, asked) == (expected, whole.kept, everything[saved:])

    other = build(folder=folder)
    other.embed.fingerprint = "another"
    with pytest.raises(UserError, match=r"another proplay\.embedder"):
        prompted.evaluate(other, TASKS)


def test_a_task_that_cannot_start_teaches_nothing_and_an_outage_ends_the_run():
    class Faulty(kitchen.Kitchen):
        def start(self, task):
            if task in broken:
                raise EnvFault("It is down.")
            return super().start(task)

    tasks = [f"tuning/{number}" for number in range(8)]
    order = column(prompted.evaluate(build(), tasks)[0], "task")
    broken = order[1:4:2]
    played = column(prompted.evaluate(build(env=Faulty()), tasks)[0], "task")
    assert played == [task for task in order if task not in broken]
    broken = [*order[1:], *kitchen.Kitchen().tasks("train")]
    method = build(env=Faulty())
    method.harness.keep = lambda _: broken.append(order[0])  # After the first task, none starts.
    with pytest.raises(EnvFault, match="keeps failing"):
        prompted.evaluate(method, tasks)


def test_prompts_stop_growing_and_keep_what_is_nearest_to_the_task():
    built, rng = build(), random.Random(0)
    programs, embed = built.programs(), built.embed
    memory, prompts, settings = programs.memory, programs.prompts, built.config.proplay
    observation, task = "Task: boil water " + "now " * 1400, embed("boil water")
    actions = [f"action {number}" for number in range(200)]
    latest = Summary("boil water", task, 0.5, actions, actions, [*actions, "the end"], False)

    def sizes():
        preplay = prompts.preplay(memory, observation, task)
        induction = prompts.induction(memory, latest)
        return len(preplay) + settings.plan_tokens, len(induction) + settings.induction_tokens

    found = []
    for count in 100, 300:
        names = [f"chore {len(memory.graph.nodes) + i}" for i in range(count)]
        memory.graph.nodes += [Procedure(name, "step " * 60, embed(name)) for name in names]
        for _ in range(10):
            memory.graph.reinforce(rng.sample(range(20), 20), embed("other"), 1.0)
        memory.failures += [latest] * count
        memory.successes += [latest] * count
        found.append(sizes())
    assert found[1] == pytest.approx(found[0], abs=10)
    assert 0.85 < max(found[1]) / (built.config.prompt.context_length + prompts.room()) <= 1

    memory.graph.nodes.append(Procedure("boil water", "step " * 60, task))
    text = prompted.CHAT.decode(prompts.preplay(memory, observation, task))
    assert "Procedure: boil water" in text and "Procedure: chore 399" not in text
    assert re.search(r"Failed: action 0;.* \.\.\. .*; the end\n", text)
    long_plan = memory.graph.nodes
    assert len(prompts.advice(memory, task, long_plan)) < settings.plan_tokens + 30


def test_a_budget_that_holds_no_summary_is_refused():
    with pytest.raises(UserError, match=r"proplay\.failure_tokens must be 0, or at least"):
        resolve({"method.name": "proplay", "proplay.failure_tokens": 100})
    _, _, asked = prompted.evaluate(build(failure_tokens=0), TASKS)
    assert not any("What went wrong" in text for text in asked_for("preplay", asked))


def test_the_report_draws_the_graph_and_its_text_stays_text(tmp_path):
    record, _, _ = prompted.evaluate(build(), TASKS)
    awkward = '</title><script>"&{{ 6 * 7 }}\x1b'
    record["graph"]["nodes"][0] = {"name": awkward, "body": awkward}
    results = {"method": "proplay", "env": "kitchen", "seed": 0, "labels": None, "max_steps": 3}
    results |= {"stages": ["prompting"], "costs": {}, "held_out": []}
    results["evaluations"] = [record | {"stage": "prompting", "split": "tuning", "repeat": 0}]
    write_report(tmp_path / "report.html", results, [], None)

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "starts from an empty memory" in page
    drawing = ET.fromstring(re.search(r"<svg viewBox.*?</svg>", page, re.DOTALL)[0])
    labels = [text.text for text in drawing.iter("text")]
    assert labels == [awkward.replace("\x1b", r"\x1b"), "Heat it", "Serve it"]
    arrows = [path.findtext("title") for path in drawing.findall("path")]
    assert len(arrows) == 2 and arrows[1] == "Heat it → Serve it: uses 2, mean reward 1.00"


def test_a_large_graph_is_drawn_by_its_most_used_procedures():
    nodes = [{"name": f"{i}", "body": ""} for i in range(100)]
    edges = [{"source": i + 1, "target": i, "count": i + 1, "reward": 0} for i in range(99)]
    drawing = procedures.lay_out({"nodes": nodes, "edges": edges})
    assert [box.label for box in drawing.boxes] == [str(i) for i in range(59, 99)]
    assert len(drawing.arcs) == 39


def test_a_sentence_model_needs_the_extra():
    built, usual = build(), resolve({"method.name": "proplay"})
    assert (built.extras(built.config), built.extras(usual)) == ([], ["proplay"])
