"""The first labels, from returns."""

import random

import pytest

from comap_jax.core import Agent, AskExpert, Episode, Generate, Policy, UserError
from comap_jax.methods.comap.labels import FirstLabeller, ReturnLabeller, play_on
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


def first_labels(replies, shown=None, **settings):
    method = comap(reflection_init=settings)
    rule = ReturnLabeller(method.prompts, method.config.returns)
    labeller = FirstLabeller(method.training_agent(), rule, method.config.reflection_init, 9)
    program = labeller.label_episode("t", "cell 0", shown, random.Random(0))
    episode, _ = drive(program, [says(text) for text in replies], Corridor())
    return method, Episode.from_json(episode.to_json())


@pytest.mark.parametrize("shown", [None, WON])
def test_initialisation_follows_the_expert_and_labels_the_policys_drafts(shown):
    _, episode = first_labels(("wait", "cell 0", "walk", "cell 2", "right", "cell 3"), shown)
    found = [(step.action, step.draft, step.revised) for step in episode.steps]
    assert found == [("right", "wait", True), ("right", "walk", False), ("right", "right", False)]


def test_a_label_that_is_left_out_costs_no_imagined_state_and_its_step_is_still_imitated():
    method, episode = first_labels(("wait", "cell 0", "walk", "right"), keep_share=1e-9)
    assert [step.revised for step in episode.steps] == [True, None, None]
    examples = method.new_examples()
    terms = [[e.term for e in step] for step in examples.labelled(episode, imitate=True)]
    assert terms == [["ref_action", "ref_head", "imitation"], ["imitation"], ["imitation"]]
    assert len(examples.labelled(episode)) == 1


def test_an_executed_draft_is_revised_to_the_experts_action_and_ends_imitation():
    replies = ("right", "cell 1", "wait", "cell 1", "right", "cell 2", "right", "cell 3")
    method, episode = first_labels(replies, roll_in=1.0)
    assert [step.action for step in episode.steps] == ["right", "wait", "right", "right"]
    steps = method.new_examples().labelled(episode, imitate=True)
    assert [len(step) for step in steps] == [3, 2, 2, 2]
    (action, head), imitated = steps[1], steps[0][-1]
    assert action.target == imitated.target and head.target == (1,)


def test_roll_in_is_refused_where_demonstrations_stand_in_for_the_expert():
    method = comap(reflection_init={"roll_in": 0.5, "replay": True})
    with pytest.raises(UserError, match="roll_in"):
        method.validate(method.config, method.harness.env)
