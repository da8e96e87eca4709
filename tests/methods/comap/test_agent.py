"""One step: draft, imagine, reflect, gate."""

import contextlib

import pytest

from comap_jax.core import Generate, run_episode
from comap_jax.errors import UserError
from comap_jax.methods.comap.agent import action_gate, world_state_gate
from comap_jax.runner.interactive import InteractiveAgent
from tests.methods.comap.corridor import PARAMS, comap, kind, text
from tests.scripted import Corridor, drive, says


def play(replies, steps=1, **overrides):
    agent = comap(**overrides).agent("")
    episode, requests = drive(run_episode(agent, "t", "cell 0", steps), replies, Corridor())
    return episode.steps, [request for request in requests if isinstance(request, Generate)]


def test_the_action_gate_needs_all_three_and_is_strict():
    cases = (0.6, 0.7, True), (0.5, 0.7, True), (0.6, 0.6, True), (0.6, 0.7, False)
    assert [action_gate(*case, 0.5, 0.6) for case in cases] == [True, False, False, False]


def test_the_world_state_gate_includes_its_threshold():
    assert [world_state_gate(score, 0.6) for score in (0.59, 6 / 10, 1)] == [False, True, True]


@pytest.mark.parametrize(
    ("reflection", "executed"),
    [
        (dict(text="right", p=0.9, q=0.9), "right"),
        (dict(text="right", p=0.4, q=0.9), "left"),
        (dict(text="right", p=0.9, q=0.5), "left"),
        (dict(text="  left", p=0.9, q=0.9), "left"),
        (dict(text="", p=0.9, q=0.9), "left"),
    ],
)
def test_a_step_executes_what_the_gate_picks(reflection, executed):
    (step,), _ = play([says("left"), says("a wall"), says(**reflection)])
    assert (step.action, step.revised) == (executed, executed == "right")
    assert (step.draft, step.imagined, step.p) == ("left", "a wall", reflection["p"])


def test_branches_see_the_history_and_do_not_enter_it():
    replies = [says("left"), says("a wall"), says("right", p=0.9)] * 2
    _, (draft, imagine, reflect, next_draft, *_) = play(replies, 2, **{"eval.temperature": 0.7})
    roles = [(r.role, r.temperature) for r in (draft, imagine, reflect)]
    assert roles == [("policy", 0.7), ("world_model", 0), ("policy", 0.7)]

    def added(request):
        assert request.prompt[: len(draft.prompt)] == draft.prompt
        return text(request.prompt[len(draft.prompt) :])

    assert (added(imagine), added(next_draft)) == ("left", "rightcell 1")
    assert added(reflect).startswith("left") and "a wall" in added(reflect)


def test_a_reply_with_no_action_is_tried_again_once_and_then_not_reflected_on():
    (step,), _ = play([says(""), says("\n")], **{"eval.temperature": 0.7})
    assert (step.action, step.p) == ("", None)


def test_q_reads_the_action_and_not_the_thought():
    thought, action = says("Thought: hm\nAction:", q=0.1), says(" right", p=0.9, q=0.8)
    reply = action._replace(
        tokens=thought.tokens + action.tokens, log_probs=thought.log_probs + action.log_probs
    )
    (step,), _ = play([says("Action: left"), says("a"), reply], **{"prompt.thoughts": True})
    assert (step.thought, step.q) == ("hm", pytest.approx(0.8))


def test_a_rationale_comes_before_the_refined_action_and_stays_out_of_the_history():
    reflection = [says(" no way on\nAction: jump", p=0.9, q=0.1), says(" right", q=0.8)]
    replies = [says("left"), says("a wall"), *reflection, says("right"), says("a"), says("", p=0.1)]
    (step, _), requests = play(replies, 2, **{"method.rationale": True})
    assert (step.action, step.info, step.q) == (
        "right",
        {"rationale": "no way on"},
        pytest.approx(0.8),
    )
    assert text(requests[3].prompt).endswith("Thought: no way on\nAction:")
    assert "no way" not in text(requests[4].prompt)


def test_an_agent_called_by_hand_takes_back_a_draft_that_never_stopped():
    replies = {"draft": says("left " * 99), "imagine": says("a wall"), "reflect": says("right")}
    by_hand = InteractiveAgent(
        comap(model=lambda r: replies[kind(r)], **{"prompt.cut": False}),
        PARAMS,
        contextlib.ExitStack(),
    )
    by_hand.reset("cell 0")
    draft = by_hand.draft()
    assert by_hand.reflect(draft, by_hand.imagine(draft)).refined == "right"
    assert by_hand.observe("a wall", draft).action == draft
    with pytest.raises(UserError, match="max_action_tokens"):
        by_hand.imagine(draft + " left" * 99)
