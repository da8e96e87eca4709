import pytest

from comap_jax.inference.requests import AskExpert
from comap_jax.methods.comap import labels
from comap_jax.methods.comap.agent import Decision, Reflection
from comap_jax.methods.comap.rollouts import Experience
from comap_jax.methods.comap.lessons import ComapExamples
from comap_jax.methods.comap.returns import value
from tests import scripted
from tests.scripted import Corridor, drive, says


def label(labeller, draft, refined=None, replies=(), steps_left=10, **overrides):
    """Labels a draft in cell 1, reached from cell 0."""
    agent, game = scripted.agent(**overrides), Corridor(1)
    say = agent.transcript.encode_action
    decision = Decision(say(draft), (), Reflection(0.1, say(refined) if refined else None))
    outcome = game.fork().step(draft).observation
    history = agent.transcript.start("cell 0")
    now = labels.Situation(history, decision, outcome, ["cell 0", "cell 1"], steps_left)
    result, requests = drive(labeller(agent, now), replies, game)
    assert game.cell == 1
    assert labeller is labels.by_expert or not any(isinstance(r, AskExpert) for r in requests)
    return result.revision and result.revision.action


@pytest.mark.parametrize(
    ("first", "steps_left", "expected"),
    [("right", 9, 0.95**2), ("left", 9, 0.95**4), ("jump", 4, 0.95**3), ("jump", 3, 0)],
)
def test_a_return_is_discounted_success_within_the_step_limit(first, steps_left, expected):
    agent = scripted.agent()
    program = value(
        agent, agent.transcript.start("cell 0"), agent.transcript.encode_action(first), steps_left
    )
    assert drive(program, game=Corridor())[0] == pytest.approx(expected)


def test_the_policy_can_continue_in_place_of_the_expert():
    agent = scripted.agent(**{"returns.continuation": "policy"})
    program = value(agent, agent.transcript.start("cell 1"), agent.transcript.encode_action("right"), 9)
    assert drive(program, [says("wait"), says("walk")], Corridor(1))[0] == pytest.approx(0.95**2)


@pytest.mark.parametrize(
    ("draft", "steps_left", "expected"),
    [("right", 9, None), ("walk", 9, None), ("wait", 9, "right"), ("wait", 1, None)],
)
def test_the_expert_revises_only_a_draft_with_a_lower_return(draft, steps_left, expected):
    assert label(labels.by_expert, draft, steps_left=steps_left) == expected


@pytest.mark.parametrize(
    ("draft", "refined", "samples", "expected"),
    [
        ("right", "walk", [], None),
        ("jump", "right", [], "right"),
        ("wait", "right", [], "right"),
        ("jump", None, ["right"], "right"),  # `p` had ended the step: reflection is finished now.
        ("jump", "jump", ["fly", "walk"], "walk"),
        ("jump", "wait", ["fly", "jump"], None),
    ],
)
def test_hindsight_revises_a_fruitless_draft_to_a_fruitful_one(draft, refined, samples, expected):
    assert label(labels.by_hindsight, draft, refined, map(says, samples)) == expected


@pytest.mark.parametrize(("yes", "no", "expected"), [(0.9, 0.1, "right"), (0.1, 0.9, None)])
def test_the_policy_can_judge_two_accepted_outcomes(yes, no, expected):
    replies = [says("yes", q=yes), says("no", q=no)]
    judge = {"rounds.judge": "policy"}
    assert label(labels.by_hindsight, "left", "right", replies, **judge) == expected


@pytest.mark.parametrize(
    ("observation", "seen", "expected"),
    [("c", "ab", False), ("b", "ab", True), ("a", "ab", False), ("b", "aba", True)],
)
def test_nothing_new(observation, seen, expected):
    assert labels.nothing_new(observation, list(seen)) == expected


@pytest.mark.parametrize(("candidates", "doubt"), [(0, False), (2, True)])
def test_an_agent_with_candidates_doubts_a_rejected_draft_that_has_no_remedy(candidates, doubt):
    agent = scripted.agent(lookahead={"candidates": candidates}, rounds={"alternatives": 0})
    history, draft = agent.transcript.start("cell 0"), agent.transcript.encode_action("jump")
    decision = Decision(draft, (), Reflection(0.9, draft))
    now = labels.Situation(history, decision, scripted.REJECTED, ["cell 0"], 9)
    found, _ = drive(labels.by_hindsight(agent, now), game=Corridor())

    step = Experience(history, decision, scripted.REJECTED, 1.0, found, draft, scripted.REJECTED)
    lesson = ComapExamples(agent.transcript, agent.config.method, None).for_policy(step)
    targets = {example.term: example.target for example in lesson}
    assert (targets["refinement"], "reflection" in targets) == ((int(doubt),), not doubt)
