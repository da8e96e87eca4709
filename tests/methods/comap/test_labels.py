"""The first labels, from returns."""

import pytest

from comap_jax.core import Agent, AskExpert, Generate, Policy
from comap_jax.methods.comap.labels import ReturnLabeller, play_on
from tests.methods.comap.corridor import WON, comap
from tests.scripted import Corridor, drive, says


@pytest.mark.parametrize(
    ("first", "steps", "expected"),
    [("right", 9, 0.95**2), ("left", 9, 0.95**4), ("jump", 4, 0.95**3), ("jump", 3, 0)],
)
def test_a_return_is_discounted_reward_within_the_step_limit(first, steps, expected):
    prompts = comap().prompts
    program = play_on(None, prompts.start("cell 0"), prompts.encode_action(first), steps, 0.95)
    assert drive(program, game=Corridor())[0] == (bool(expected), pytest.approx(expected))


def test_a_policy_can_continue_in_place_of_the_expert():
    prompts = comap().prompts
    history, first = prompts.start("cell 1"), prompts.encode_action("right")
    program = play_on(Agent(Policy(prompts)), history, first, 9, 0.95)
    found, _ = drive(program, [says("wait"), says("walk")], Corridor(1))
    assert found.discounted_reward == pytest.approx(0.95**2)


def revises(draft, steps=9, replies=(), **returns):
    method, game = comap(returns=returns), Corridor(1)
    history, say = method.prompts.start("cell 1"), method.prompts.encode_action
    labeller = ReturnLabeller(method.prompts, method.config.returns)
    found = drive(labeller.should_revise(history, say(draft), say("right"), steps), replies, game)
    assert game.cell == 1
    return found


@pytest.mark.parametrize(
    ("draft", "steps", "margin", "expected"),
    [
        ("walk", 9, 0.0, False),
        ("wait", 9, 0.047, True),  # The gain is 0.95 - 0.95**2.
        ("wait", 9, 0.048, False),
        ("wait", 2, 9.0, True),  # Only the expert's branch wins.
        ("wait", 1, 0.0, False),
    ],
)
def test_a_draft_is_revised_for_a_better_outcome_or_by_the_margin(draft, steps, margin, expected):
    assert revises(draft, steps, margin=margin)[0] == expected


def test_the_experts_own_action_is_kept_with_no_rollout():
    assert revises("right") == (False, [])


def test_one_greedy_policy_continues_both_branches():
    label, requests = revises("wait", replies=[says("walk")] * 3, continuation="policy")
    assert label and not any(isinstance(request, AskExpert) for request in requests)
    assert {r.temperature for r in requests if isinstance(r, Generate)} == {0}


@pytest.mark.parametrize("shown", [None, WON])
def test_initialisation_follows_the_expert_and_labels_the_policys_drafts(shown):
    method = comap()
    replies = [says(t) for t in ("wait", "cell 0", "walk", "cell 2", "right", "cell 3")]
    labeller = ReturnLabeller(method.prompts, method.config.returns)
    program = labeller.label_expert_episode(method.training_agent(), "t", "cell 0", 9, shown)
    episode, _ = drive(program, replies, Corridor())
    found = [(step.action, step.draft, step.revised) for step in episode.steps]
    assert found == [("right", "wait", True), ("right", "walk", False), ("right", "right", False)]
