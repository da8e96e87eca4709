import dataclasses
import random

import pytest

from comap_jax.data.episodes import Episode, Step
from comap_jax.inference.requests import Generate
from comap_jax.methods.comap.extensions import calibration
from comap_jax.methods.comap.extensions import controls
from comap_jax.methods.comap import rollouts as experience
from comap_jax.methods.comap import labels
from comap_jax.methods.comap.lessons import ComapExamples
from comap_jax.methods.comap.extensions.search import Searcher
from tests import scripted
from tests.scripted import REJECTED, Corridor, drive, says

DOUBTED = [says("left"), says("a wall"), says("wait", p=0.9)]
"""A draft, its future, and a refined action that passes the paper's gate."""


def searcher(**lookahead):
    return Searcher(**vars(scripted.agent(lookahead=lookahead)))


def checked(p, future="cell 1"):
    return [says(future), says("", p=p)]


def first_step(agent, replies):
    episode, requests = drive(agent.play("t", "cell 0", 1, agent.decide), replies, Corridor())
    return episode.steps[0], [r for r in requests if isinstance(r, Generate)]


def test_by_default_it_is_the_papers_agent():
    rng = random.Random(0)
    for _ in range(50):
        refined = says(rng.choice(["left", "right", ""]), rng.random(), rng.uniform(0.3, 1))
        replies = [says("left"), says("a wall"), refined]
        assert first_step(searcher(), replies) == first_step(scripted.agent(), replies)


def test_a_draft_that_is_not_doubted_costs_no_candidates():
    step, _ = first_step(searcher(candidates=2), [*DOUBTED[:2], says("wait", p=0.5)])
    assert (step.action, step.revised) == ("left", False)


def test_the_refined_action_is_executed_once_its_own_future_passes():
    step, _ = first_step(searcher(candidates=2), [*DOUBTED, *checked(0.5)])
    assert (step.action, step.revised) == ("wait", True)


def test_the_likeliest_new_sample_that_passes_is_next():
    samples = [says("left"), says("wait"), says("walk", q=0.2), says("jump", q=0.9)]
    replies = [*DOUBTED, *checked(0.9), *samples, *checked(0.6), *checked(0.1)]
    step, requests = first_step(searcher(candidates=4, temperature=1.5), replies)
    assert (step.action, step.refined, step.draft, step.p) == ("walk", "walk", "left", 0.9)
    assert step.q == pytest.approx(0.2)
    assert {(r.temperature, r.top_p) for r in requests[5:9]} == {(1.5, 1.0)}
    trunk = requests[0].prompt
    assert all(request.prompt[: len(trunk)] == trunk for request in requests)


def test_the_draft_stays_if_nothing_else_passes():
    replies = [*DOUBTED, *checked(0.9), says("walk"), *checked(0.9)]
    step, _ = first_step(searcher(candidates=1), replies)
    assert (step.action, step.revised) == ("left", False)


def test_a_candidate_that_cannot_win_is_not_imagined():
    replies = [*DOUBTED, *checked(0.9), says("walk", q=0.1), says("right", q=0.9), *checked(0.0)]
    step, _ = first_step(searcher(candidates=2), replies)
    assert step.action == "right"


def test_a_second_imagined_step_can_overturn_the_likelier_candidate():
    samples = [says("right", q=0.99), says("walk", q=0.9)]
    dead_end = [*checked(0.0, "cell 2"), says("left"), *checked(0.9)]
    way_on = [*checked(0.0), says("right"), *checked(0.0)]
    replies = [*DOUBTED, *checked(0.9), *samples, *dead_end, *way_on]
    step, requests = first_step(searcher(candidates=2, depth=2), replies)
    assert step.action == "walk"
    assert scripted.chat().decode(requests[9].prompt[len(requests[0].prompt) :]) == "rightcell 2"


def test_without_the_gate_there_is_no_search():
    agent = scripted.agent(lookahead={"candidates": 2}, method={"ablations": ["no_action_gate"]})
    step, _ = first_step(Searcher(**vars(agent)), DOUBTED)
    assert step.action == "wait"


def test_a_likely_new_draft_is_executed_at_once():
    step, requests = first_step(searcher(sure=0.9), [says("right")])
    assert (step.action, step.imagined, len(requests)) == ("right", None, 1)


def test_an_unlikely_draft_is_not_and_its_stop_token_counts():
    for draft in says("left", q=0.8), says("left")._replace(stop_log_prob=-1.0):
        step, _ = first_step(searcher(sure=0.9), [draft, *DOUBTED[1:]])
        assert step.action == "wait"


def test_nor_is_a_likely_draft_that_was_said_before():
    agent = searcher(sure=0.9)
    replies = [says("left 1"), says("left"), *DOUBTED]
    episode, _ = drive(agent.play("t", "cell 0", 3, agent.decide), replies, Corridor())
    assert [step.revised for step in episode.steps] == [None, None, True]


def test_training_looks_ahead_at_every_step():
    step, _ = first_step(dataclasses.replace(searcher(sure=0.0), selective=False), DOUBTED)
    assert step.action == "wait"


def explored(replies, max_steps, **rounds):
    agent = scripted.agent(rounds=rounds, method={"eta": 0.0, "hint_share": 0.0})
    program = experience.explore(agent, "cell 0", max_steps, labels.by_gate, random.Random(0))
    return agent, drive(program, replies, game := Corridor())[0], game


def test_probes_are_tried_in_forks_and_teach_how_their_outcomes_begin():
    replies = [
        says("wait"),
        says("cell 0"),
        says(""),
        *map(says, ["jump", "wait", "right", "jump"]),
    ]
    agent, rollout, game = explored(replies, 1, probes=4)
    (step,) = rollout.steps
    assert [(a.action, seen) for a, seen in step.probes] == [
        ("jump", REJECTED),
        ("right", "cell 1"),
    ]
    assert game.cell == 0
    write = ComapExamples(agent.transcript, agent.config.method, random.Random(0))
    _, *taught = write.for_world_model(step)
    expected = [agent.transcript.encode_observation(seen)[:1] for seen in (REJECTED, "cell 1")]
    assert [example.target for example in taught] == expected


def test_patience_ends_an_episode_that_goes_nowhere():
    actions = ["wait", "right", "wait", "wait"]
    replies = [reply for action in actions for reply in (says(action), says("a"), says(""))]
    _, rollout, _ = explored(replies, 9, patience=2)
    assert [step.executed.action for step in rollout.steps] == actions


def test_a_lost_task_weighs_more_than_a_saved_one():
    drafts = {"kept": True, "lost": True, "saved": False, "also saved": False, "failed": False}
    wins = {**drafts, "lost": False, "saved": True, "also saved": True, "no draft": True}
    assert [calibration.worth(drafts, wins, harm) for harm in (1, 3)] == [1, -1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda p, q: 5 - abs(p - 0.4) - abs(q - 0.9), (0.4, 0.9)),
        (lambda p, q: 1, (0.8, 1.0)),
        (lambda p, q: 0, (1.0, 1.0)),
        (lambda p, q: -p, (1.0, 1.0)),
    ],
)
def test_calibration_takes_the_strictest_of_the_best_gates_or_never_revises(value, expected):
    gate = calibration.calibrate(lambda gate: value(*gate.values()), 0.6)
    assert gate == dict(zip(("method.tau_p", "method.tau_q"), expected, strict=True))


def test_the_gate_that_never_revises_keeps_even_a_certain_revision_out():
    agent = Searcher(**vars(scripted.agent(**calibration.NEVER, lookahead={"candidates": 2})))
    step, _ = first_step(agent, [*DOUBTED[:2], says("wait", p=1.0)])
    assert step.action == "left"


def test_the_controls_differ_from_the_agent_and_one_reflects_on_another_steps_future():
    played = [Episode("t", True, 1.0, "cell 0", (Step("right", "cell 1", imagined="cell 9"),))]
    fixed = scripted.agent(method={"tau_q": 0.25}).config.method
    variants = controls.variants(searcher(candidates=2, sure=0.7), played, fixed)
    assert [variants[name].config.method.tau_q for name in ("no_candidates", "always")] == [
        0.25,
        0.6,
    ]
    assert variants.keys() == {
        *("always", "sure_0.0", "sure_0.95", "no_candidates", "depth_2", "other_step")
    }
    step, requests = first_step(variants["other_step"], [says("left", q=0.1), says("", p=0.1)])
    assert (step.imagined, [request.role for request in requests]) == ("cell 9", ["policy"] * 2)
