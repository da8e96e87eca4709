"""The memory's rules, against values worked out on paper. Vectors lie in a plane."""

import json
import math
import random

import msgspec
import numpy as np
import pytest

from comap_jax.core.skills.embedding import pack, unpack
from comap_jax.core.skills.summaries import Summary, summarise
from comap_jax.data.episodes import Episode, Step
from comap_jax.methods.proplay.config import ProPlayConfig
from comap_jax.methods.proplay.graph import Graph, Procedure
from comap_jax.methods.proplay.memory import Induction, Memory, most_similar
from comap_jax.methods.proplay.replies import read_library, read_plan

SETTINGS = ProPlayConfig()


def vector(*values):
    return pack(np.array(values))


def at(degrees):
    return vector(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))


def procedure(name, degrees, body="old"):
    return Procedure(name, body, at(degrees))


def summary(reward=1.0, degrees=0, fatal=False, failed=()):
    return Summary(f"goal at {degrees}", at(degrees), reward, [], [], list(failed), fatal)


def test_an_edge_sums_its_rewards_and_its_rewarded_tasks():
    graph = Graph()
    graph.reinforce([0, 1, 2], vector(1, 0), 1.0)
    graph.reinforce([0, 1], vector(0.6, 0.8), 0.5)
    graph.reinforce([1, 2, 0], vector(0, 1), 0.0)
    first, second, third = graph.edges
    counted = [(e.source, e.target, e.count, e.reward) for e in graph.edges]
    assert counted == [(0, 1, 2, 1.5), (1, 2, 2, 1.0), (2, 0, 1, 0.0)]
    np.testing.assert_allclose(unpack(first.record), [1.3, 0.4], rtol=1e-6)

    # The first record has the length sqrt(1.85) = 1.360147.
    assert first.reliability(vector(1, 0)) == pytest.approx(0.955779)
    assert first.reliability(vector(0, 1)) == pytest.approx(0.294086)
    assert first.reliability(vector(-1, 0)) == 0
    assert second.reliability(vector(1, 0)) == 1  # Its failure took nothing away.
    assert third.reliability(vector(0, 1)) == 0
    # 0.955779 and 1, then an edge that runs the other way, and a step that is no node.
    assert graph.path_reliability([0, 1, 2, 1, None], vector(1, 0)) == pytest.approx(1.955779 / 4)
    assert graph.path_reliability([0], vector(1, 0)) is None


def test_many_updates_equal_one_matrix_product():
    rng, graph = np.random.default_rng(0), Graph()
    tasks, rewards = rng.normal(0.3, 1, (41, 16)), rng.random(40)
    tasks /= np.linalg.norm(tasks, axis=1, keepdims=True)
    paths = np.array([rng.permutation(4) for _ in range(40)])
    for path, task, reward in zip(paths.tolist(), tasks, rewards.tolist(), strict=False):
        graph.reinforce(path, pack(task), reward)

    places = np.eye(4)[paths]
    uses = np.einsum("eti,etj->eij", places[:, :-1], places[:, 1:])
    records = np.einsum("eij,e,ed->ijd", uses, rewards, tasks[:40])
    assert len(graph.edges) == 12
    for edge in graph.edges:
        used, record = uses[:, edge.source, edge.target], records[edge.source, edge.target]
        assert (edge.count, edge.reward) == pytest.approx((used.sum(), used @ rewards))
        expected = np.clip(tasks[40] @ record / np.linalg.norm(record), 0, 1)
        assert edge.reliability(pack(tasks[40])) == pytest.approx(expected, abs=1e-6)


def test_names_are_matched_one_to_one_and_the_nearest_pair_first():
    graph = Graph([procedure("a", 0), procedure("b", 90), procedure("c", 200)])
    graph.reinforce([0, 1], at(0), 1.0)
    # A cosine of 0.75 is 41.4 degrees. Both x and y could be a, z is just b, and w is just not c.
    new = [procedure(*each, "new") for each in [("x", 20), ("y", -10), ("z", 131), ("w", 242)]]
    graph.merge(new, SETTINGS.merge_similarity)
    assert [node.name for node in graph.nodes] == ["y", "z", "c", "x", "w"]
    assert [node.body for node in graph.nodes] == ["new", "new", "old", "new", "new"]
    assert [(edge.source, edge.target, edge.count) for edge in graph.edges] == [(0, 1, 1)]


def test_a_name_keeps_its_node_even_from_one_with_the_same_vector():
    graph = Graph([procedure("cup to jug", 0)])
    graph.merge([procedure("jug to cup", 0), procedure("Cup to jug", 0, "new")], threshold=1.0)
    assert [(n.name, n.body) for n in graph.nodes] == [("Cup to jug", "new"), ("jug to cup", "old")]


@pytest.mark.parametrize(
    ("trace", "fatal", "path"),
    [
        (["C", "unknown", "a", "c", "b"], False, [2, 0, 1]),
        (["c", "a", "b"], True, [2, 0]),
        (["c", "a"], True, [2]),
        (["c", "c", "unknown"], False, [0, 1, 2]),  # One entry is left, so the plan counts.
        (None, False, [0, 1, 2]),
        (None, True, [0, 1]),
    ],
)
def test_the_path_is_the_trace_or_else_the_plan(trace, fatal, path):
    nodes = [procedure("a", 0), procedure("b", 90), procedure("c", 180)]
    memory = Memory("plane", graph=Graph(nodes))
    # A cosine of 0.5 is 60 degrees: "far" is no node, and the two after it are b and c.
    steps = [("a", 90), ("also a", 10), ("far", 241), ("near b", 130), ("near c", 239)]
    plan, induction = [procedure(*step) for step in steps], trace and Induction([], trace)
    assert memory.refine(summary(0.5, fatal=fatal), plan, induction, SETTINGS) == path
    edges = [(e.source, e.target, e.reward) for e in memory.graph.edges]
    assert edges == [(path[i], path[i + 1], 0.5) for i in range(len(path) - 1)]


def test_a_partial_reward_is_in_both_logs_and_the_memory_survives_json():
    memory, found = Memory("plane"), Induction([procedure("a", 0), procedure("b", 90)], ["a", "b"])
    won, part, lost = summary(1), summary(0.5, failed=["x"]), summary(0, failed=["y"])
    for each in won, part, lost:
        memory.refine(each, [], found, SETTINGS)
    assert (memory.episodes, memory.successes, memory.failures) == (3, [won, part], [part, lost])
    assert msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(memory))), Memory) == memory


def test_failures_are_recalled_nearest_first_down_to_the_threshold():
    log = [summary(0, degrees) for degrees in (41, 42, -5, 20, 180)]
    recalled = most_similar(log, at(0), SETTINGS.failure_similarity)
    assert [each.goal for each in recalled] == ["goal at -5", "goal at 20", "goal at 41"]


def test_a_reliable_edge_makes_its_ends_relevant():
    graph = Graph([procedure("a", 80), procedure("b", 30), procedure("c", 70)])
    graph.reinforce([0, 2], at(10), 1.0)
    assert graph.by_relevance(at(0), reliability=True) == [0, 2, 1]
    assert graph.by_relevance(at(0), reliability=False) == [1, 2, 0]


@pytest.mark.parametrize(
    ("actions", "gains", "ended", "productive", "failed"),
    [
        # The last gain is at step 3, so steps 9 to 12 are after the cut. X is refused.
        ("abcaXdefghgh", {2: 0.25}, False, "a,b,c (+0.25),d,e,f", "g,h"),
        ("Xa", {0: 0.25}, False, "a", ""),
        ("abab", {}, False, "", "a,b"),
        ("abc", {0: 0.5}, True, "a (+0.50),b", "c (lost the game)"),
        ("ab", {}, True, "", "a,b (lost the game)"),
        ("ab", {1: 0.5}, True, "a,b (+0.50)", ""),  # It ended on a gain, as a purchase does.
    ],
)
def test_a_summary(actions, gains, ended, productive, failed):
    steps = tuple(Step(action, "") for action in actions)
    episode = Episode("t", False, sum(gains.values()), "A room.\nTask: boil  it", steps)
    by_step, refused = [gains.get(i, 0) for i in range(len(steps))], [a == "X" for a in actions]
    found = summarise(episode, at(0), by_step, refused, ended)
    assert (",".join(found.productive), ",".join(found.failed)) == (productive, failed)
    assert (found.goal, found.actions, found.fatal) == ("boil it", [*actions], "lost" in failed)


@pytest.mark.parametrize(("reward", "kept"), [(-1.0, 0.0), (7.0, 1.0)])
def test_a_reward_is_held_between_0_and_1(reward, kept):
    episode = Episode("t", False, reward, "", (Step("a", ""),))
    assert summarise(episode, at(0), [reward], [False], False).reward == kept


@pytest.mark.parametrize(
    "text",
    [
        "It failed:\n1. too slow\nPlan:\n1. Find it\n   - look\n2. Heat it",
        "**Plan:**\n\n1. **Find it**\n    - look\n\n2) `Heat it`\n```",
        "## Plan\n  1. Find it: - look\n  2. <name>\n  3. Heat it.",
        "1. **Find it:** - look\r\n2. Heat it",
    ],
)
def test_a_plan_is_read(text):
    assert read_plan(text) == [("Find it", "- look"), ("Heat it", "")]


@pytest.mark.parametrize(
    "text",
    [
        "Sure!\nProcedure: Find it\n1. look\n\nProcedure: Heat\n1. wait\nTrace: Find it -> Heat",
        "### Procedure 1: **Find it**\n1. look\n---\n**Procedure:** Heat\n1. wait\n"
        "Procedure: find it\n1. again\nProcedure: No body\n**Trace:**\n1. Find it\n2. Heat",
        "Trace: Find it, Heat.\nProcedure: Find it\n1. look\nProcedure: Heat\n1. wait",
    ],
)
def test_a_library_is_read(text):
    expected = [("Find it", "1. look"), ("Heat", "1. wait")], ["Find it", "Heat"]
    assert read_library(text, cut=False) == expected


def test_a_cut_reply_loses_only_the_procedure_that_it_was_cut_in():
    text = "Procedure: a\n1. x\nProcedure: b\n1. y"
    assert read_library(text, cut=True) == ([("a", "1. x")], [])
    assert len(read_library(f"{text}\nTrace: a ->", cut=True)[0]) == 2


def test_noise_gives_only_short_names_on_one_line():
    rng, names = random.Random(0), []
    pieces = ["Plan:", "Procedure:", "Trace:", "\n", "\n", "1. ", "->", "*", "é" * 50, "<", " "]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randrange(25)))
        entries, trace = read_library(text, cut=rng.random() < 0.5)
        names += [entry.name for entry in entries + read_plan(text)] + trace
    assert len(names) > 50
    assert all(0 < len(name) <= 80 and "\n" not in name and "->" not in name for name in names)
    assert read_plan("go north") == [] and read_library("go north", cut=False) == ([], [])
