import math

import numpy as np
import pytest

from comap_jax.errors import UserError
from comap_jax.inference.requests import Generate
from comap_jax.methods.comap import gates
from comap_jax.runner.interactive import InteractiveAgent
from tests import scripted
from tests.scripted import Corridor, drive, says


def test_the_action_gate_needs_all_three_and_is_strict():
    p, q = np.array([0.6, 0.5, 0.6, 0.6]), np.array([0.7, 0.7, 0.6, 0.7])
    differs = np.array([True, True, True, False])
    assert gates.action_gate(p, q, differs, 0.5, 0.6).tolist() == [True, False, False, False]


def test_the_world_state_gate_includes_its_threshold():
    assert gates.world_state_gate(np.array([0.59, 6 / 10, 1]), 0.6).tolist() == [False, True, True]


def test_confidence_is_a_geometric_mean():
    assert gates.confidence([math.log(0.9), math.log(0.4)]) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("reflection", "executed"),
    [
        (dict(text="right", p=0.9, q=0.9), "right"),
        (dict(text="right", p=0.4, q=0.9), "left"),
        (dict(text="right", p=0.9, q=0.5), "left"),
        (dict(text="  LEFT.", p=0.9, q=0.9), "left"),
        (dict(text="", p=0.9, q=0.9), "left"),
    ],
)
def test_a_step_executes_what_the_gate_picks(reflection, executed):
    agent = scripted.agent()
    replies = [says("left"), says("a wall"), says(**reflection)]
    episode, _ = drive(agent.play("t", "cell 0", 1, agent.decide), replies, Corridor())
    (step,) = episode.steps
    assert (step.action, step.revised) == (executed, executed == "right")
    assert (step.draft, step.imagined, step.p) == ("left", "a wall", reflection["p"])


def test_branches_see_the_history_and_do_not_enter_it():
    agent = scripted.agent()
    replies = [says("left"), says("a wall"), says("right", p=0.9)] * 2
    _, requests = drive(agent.play("t", "cell 0", 2, agent.decide), replies, Corridor())
    draft, imagine, reflect, next_draft, *_ = (r for r in requests if isinstance(r, Generate))
    assert [(r.role, r.temperature) for r in (draft, imagine, reflect)] == [
        ("policy", 0.7),
        ("world_model", 0),
        ("policy", 0.7),
    ]

    def added(request):
        assert request.prompt[: len(draft.prompt)] == draft.prompt
        return scripted.chat().decode(request.prompt[len(draft.prompt) :])

    assert added(imagine) == "left"
    assert added(reflect).startswith("left") and "a wall" in added(reflect)
    assert added(next_draft) == "rightcell 1"


def test_a_reply_with_no_action_is_tried_again_once_and_then_not_reflected_on():
    agent = scripted.agent()
    decision, _ = drive(agent.decide(agent.transcript.start("cell 0")), [says(""), says("\n")])
    assert (decision.chosen.action, decision.reflection) == ("", None)


def test_q_reads_the_action_and_not_the_thought():
    agent = scripted.agent(**{"prompt.thoughts": True})
    thought, action = says("Thought: hm\nAction:", q=0.1), says(" right", q=0.8)
    reply = action._replace(
        tokens=thought.tokens + action.tokens, log_probs=thought.log_probs + action.log_probs
    )
    history, draft = agent.transcript.start("cell 0"), agent.transcript.encode_action("left")
    reflection, _ = drive(agent.reflect(history, draft, ()), [reply])
    assert (reflection.refined.thought, reflection.q) == ("hm", pytest.approx(0.8))


def test_an_agent_called_by_hand_takes_back_a_draft_that_never_stopped(monkeypatch):
    agent = scripted.agent(**{"prompt.cut": False})
    endless = says("left " * agent.config.prompt.max_action_tokens)
    replies, by_hand = iter([endless, says("a wall"), says("right")]), InteractiveAgent(agent, None)
    monkeypatch.setattr(by_hand, "_run", lambda program: drive(program, [next(replies)])[0])
    by_hand.reset("cell 0")
    draft = by_hand.draft()
    assert by_hand.reflect(draft, by_hand.imagine(draft)).refined == "right"
    assert by_hand.observe("a wall", draft).action == draft
    with pytest.raises(UserError, match="max_action_tokens"):
        by_hand.imagine(draft)
