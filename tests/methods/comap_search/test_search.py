"""One step of search, against plans that can be worked out by hand."""

import pytest

from comap_jax.core import Decision, Outcome
from comap_jax.methods.comap_search.world_model import Estimate
from tests.methods.comap_search.corridor import WRONG_WAY, searching, truth
from tests.scripted import REJECTED
from tests.trained import play, run


def actions(episode):
    return [step.action for step in episode.steps]


def imagined(episode):
    return [step.info["imagined_steps"] for step in episode.steps]


def test_it_finds_the_win_that_the_policy_would_miss_and_follows_it_for_free():
    episode = play(searching())
    assert episode.success and actions(episode) == ["right"] * 3
    assert [(step.draft, step.revised) for step in episode.steps] == [("wait", True)] * 3
    assert imagined(episode)[0] > 3 and imagined(episode)[1:] == [0, 0]


def test_the_outline_holds_the_plan_after_its_parents():
    tree = play(searching()).steps[0].info["tree"]
    plan = [(i, node) for i, node in enumerate(tree) if node["planned"]]
    assert [node["imagined"] for _, node in plan] == ["cell 1", "cell 2", "cell 3"]
    assert [node["parent"] for _, node in plan] == [None, plan[0][0], plan[1][0]]
    assert plan[-1][1]["won"] == 1


@pytest.mark.parametrize("budget", [1, 4, 7])
def test_no_step_passes_the_budget(budget):
    assert max(imagined(play(searching(**{"lookahead.budget": budget})))) == budget


def test_a_state_that_is_reached_twice_is_searched_once():
    method = searching(**{"lookahead.budget": 99})
    tree = run(method, method.agent("").search(method.prompts.start("cell 0")))
    steps = [
        (node.parent and node.parent.prediction.observation, node.action) for node in tree.nodes
    ]
    assert tree.win and len(steps) == len(set(steps))


@pytest.mark.parametrize(("keys", "found"), [({"depth": 2}, False), ({"depth": 3}, True)])
def test_depth_bounds_the_plan(keys, found):
    method = searching(**{"lookahead.depth": keys["depth"]})
    assert bool(run(method, method.agent("").search(method.prompts.start("cell 0"))).win) == found


@pytest.mark.parametrize(("confidence", "found"), [(0.1, False), (0.3, True)])
def test_it_stops_where_the_model_is_unsure(confidence, found):
    method = searching(world=lambda c, a: (truth(c, a)[0], confidence if c == 1 else 1.0))
    assert bool(run(method, method.agent("").search(method.prompts.start("cell 0"))).win) == found


def test_it_plans_again_when_reality_differs_and_does_not_believe_the_same_error_twice():
    def hopeful(cell, action):
        return ("cell 2", 1.0) if (cell, action) == (0, "wait") else truth(cell, action)

    episode = play(searching(world=hopeful))
    assert episode.success and actions(episode) == ["wait", "right", "right", "right"]
    assert (episode.steps[0].imagined, episode.steps[0].observation) == ("cell 2", "cell 0")


def test_with_no_win_in_sight_it_does_not_repeat_itself():
    episode = play(searching(**{"lookahead.depth": 1}))
    assert actions(episode)[:3] == ["wait", "left", "wait"]


def test_a_sure_draft_is_imagined_alone_and_executed():
    episode = play(searching(policy={"right": 0.95, "left": 0.05}, **{"lookahead.sure": 0.9}))
    assert episode.success and imagined(episode) == [1, 1, 1]


@pytest.mark.parametrize(("probability", "first"), [(1.0, "right"), (0.8, "wait")])
def test_a_sure_draft_is_vetoed_only_by_a_near_certain_rejection(probability, first):
    def strict(cell, action):
        return (REJECTED, probability) if action == "wait" else truth(cell, action)

    policy = {"wait": 0.95, "right": 0.05}
    assert (
        actions(play(searching(policy=policy, world=strict, **{"lookahead.sure": 0.9})))[0] == first
    )


def after_rejections(count, **keys):
    """What the agent chooses in a game that rejects everything."""
    method = searching(
        **{"prompt.markov": False, "lookahead": {"depth": 1, "candidates": 2, **keys}}
    )
    agent, history, chosen = method.agent(""), method.prompts.start("cell 0"), []
    for _ in range(count):
        decision = run(method, agent.act(history))
        agent.record(decision, Outcome(REJECTED, 0, False, False))
        history = method.prompts.extend(history, decision.chosen.tokens, REJECTED)
        chosen.append(decision.chosen.action)
    return chosen


@pytest.mark.parametrize("sure", [None, 0.0])
def test_a_rejected_step_can_be_forgotten_so_that_the_next_candidate_is_tried(sure):
    chosen = after_rejections(2, forget_rejected=True, sure=sure)
    assert chosen == ["wait", "left"]


def test_a_rejection_stays_in_the_history_by_default_and_once_no_candidate_is_left():
    assert after_rejections(2) == ["wait", "wait"]
    assert after_rejections(5, forget_rejected=True) == ["wait", "left", "right", "wait", "left"]


def forgetful(policy):
    keys = {"forget_rejected": True, "sure": 0.0}
    method = searching(policy=policy, **{"prompt.markov": False, "lookahead": keys})
    return method, method.agent(""), method.prompts.start("cell 0")


def test_a_sure_draft_with_no_alternative_is_not_sent_twice_from_one_history():
    method, agent, start = forgetful({"wait": 0.999, "right": 0.001})
    decision = run(method, agent.act(start))
    agent.record(decision, Outcome(REJECTED, 0, False, False))
    whole = method.prompts.extend(start, decision.chosen.tokens, REJECTED)
    assert run(method, agent._own_history(whole)) == whole


def test_an_action_that_a_user_types_brings_no_forgotten_step_back():
    method, agent, start = forgetful(WRONG_WAY)
    agent.record(run(method, agent.act(start)), Outcome(REJECTED, 0, False, False))
    typed = method.prompts.encode_action("right")
    agent.record(Decision(typed), Outcome("cell 1", 0, False, False))
    expected = method.prompts.extend(start, typed.tokens, "cell 1")
    assert run(method, agent._own_history(start)) == expected


def test_once_the_episodes_budget_is_spent_a_step_imagines_only_one_states_candidates():
    endless = {"wait": 0.5, "left": 0.5}
    episode = play(searching(policy=endless, **{"lookahead.episode_budget": 10}))
    assert imagined(episode)[0] == 10 and max(imagined(episode)[1:]) == 3


def test_an_unlikely_action_is_no_candidate():
    assert not play(searching(**{"lookahead.min_probability": 0.2})).success


def test_the_controls_cannot_plan():
    alone = play(searching("no_world_model"))
    assert actions(alone)[0] == "wait" and {step.imagined for step in alone.steps} == {None}
    shuffled = play(searching("shuffled_predictions")).steps[0].info["tree"]
    first = [node for node in shuffled if node["parent"] is None]
    assert any(node["imagined"] != truth(0, node["action"])[0] for node in first)


def test_heads_are_read_against_the_reference_token():
    assert Estimate.read([5, 5, 50, -50, 5, 7.5]) == pytest.approx((0.5, 1, 0, 0.5, 2.5))


def test_an_action_counts_as_tried_only_once_it_is_executed():
    method = searching()
    agent, history = method.agent(""), method.prompts.start("cell 0")
    assert [run(method, agent.act(history)).chosen.action for _ in range(2)] == ["right"] * 2
    agent.record(
        Decision(method.prompts.encode_action("left")), Outcome("cell -1", 0, False, False)
    )
    run(method, agent.act(method.prompts.start("cell -1")))
    again = run(method, agent.act(history))
    assert again.chosen.action == "right"
