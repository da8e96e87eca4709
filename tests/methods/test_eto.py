"""Which episodes ETO and the failure agent set against which."""

import dataclasses

import pytest

from comap_jax.errors import UserError
from comap_jax.methods.eto import Graded, Pair
from comap_jax.methods.failure_agent import ranked
from tests import scripted
from tests.methods.iterative import method
from tests.scripted import walk

EXPERT = walk(["right"] * 3)
NOWHERE, HALFWAY, NEARLY = walk(["left"]), walk(["right"]), walk(["right", "right"])


def scripted_round(name, plays):
    """Returns a round's weights, which are their own names, and what each phase was to learn."""
    agent, learned = method(name, demonstrations=[walk(["wait", *["right"] * 3]), EXPERT]), {}

    def prefer(phase, number, weights, pairs, imitation):
        learned[phase] = pairs, imitation
        return f"trained {weights}"

    agent.failures, agent.prefer = lambda phase, weights, tasks: plays[weights], prefer
    return agent.train_round(1, {role: role for role in agent.roles(agent.config)}), learned


def test_eto_prefers_the_best_demonstration_to_each_failure():
    params, learned = scripted_round("eto", {"policy": [Graded(NOWHERE, 0)]})
    assert params == {"policy": "trained policy"}
    assert learned == {"policy": ([Pair(EXPERT, NOWHERE)], 0)}


def test_the_failure_agent_sees_only_failures_and_the_target_its_near_misses():
    plays = {
        "policy": [Graded(NOWHERE, 0)],
        "failure_agent": [Graded(HALFWAY, 0.3)],
        "trained failure_agent": [Graded(NEARLY, 0.7)],
    }
    params, learned = scripted_round("failure_agent", plays)
    assert params == {"policy": "trained policy", "failure_agent": "trained failure_agent"}
    assert learned["failure_agent"] == ([Pair(HALFWAY, NOWHERE)], 0)
    against = [Pair(EXPERT, NOWHERE), Pair(EXPERT, NEARLY)]
    assert learned["policy"] == ([*against, Pair(NEARLY, NOWHERE, 0.5)], 1)


def test_failures_are_ranked_within_a_task_and_ties_make_no_pair():
    tied = [Graded(walk([action], "train/1"), 0.5) for action in ("left", "right")]
    failures = [Graded(NEARLY, 0.7), tied[0], Graded(NOWHERE, 0), tied[1], Graded(HALFWAY, 0.3)]
    assert ranked([*failures, Graded(walk(["left"], "train/2"), 0.9)]) == [Pair(NEARLY, NOWHERE)]


def test_a_failure_is_not_set_against_a_demonstration_that_scored_no_more():
    agent = method("eto", demonstrations=[dataclasses.replace(NEARLY, reward=0.5)])
    assert agent.against_demonstrations([Graded(dataclasses.replace(HALFWAY, reward=0.5), 0)]) == []


def test_a_pair_teaches_the_agents_own_tokens_and_no_random_step():
    first, *others = (noisy := walk(["wait", "right", "right", "right"])).steps
    noisy = dataclasses.replace(noisy, steps=(dataclasses.replace(first, random=True), *others))
    examples = method("eto").pair_examples(Pair(noisy, NOWHERE, 0.5), 0.1)
    said = [(e.term, scripted.chat().decode(e.target[:-1]), e.value) for e in examples]
    assert said == [*[("preference", "right", 0.1)] * 3, ("preference", "left", -0.1)]
    assert sum(sum(e.weights) for e in examples) == pytest.approx(0.5)


@pytest.mark.parametrize(("weight", "imitated"), [(0, []), (1, ["right", "walk"])])
def test_imitation_takes_in_the_tasks_that_were_won_too(weight, imitated):
    agent = method("eto", demonstrations=[EXPERT, walk(["walk"] * 3, "train/1")])
    agent.prefer("policy", 1, [], [Pair(EXPERT, NOWHERE)], weight)
    (pair,), *others = agent.harness.backend.fits[0].data
    assert {e.term for e in pair} == {"preference"}
    said = [[(e.term, scripted.chat().decode(e.target[:-1])) for e in shown] for (shown,) in others]
    assert said == [[("imitation", action)] * 3 for action in imitated]


def test_only_sampled_tokens_are_scored():
    """The second reply is cut by the limit, so the policy never chose to stop there."""
    chat, limit = scripted.chat(), 24
    left, endless = chat.encode("left"), chat.encode("x" * 99)
    stop = next(token for token in chat.stop_ids if token != chat.to_user[0])
    replies = (scripted.Reply(t, (-1.0,) * len(t), stop, 0.0, -1.0) for t in (left, endless))
    agent = method("eto", {"env.max_steps": 2}, None, [EXPERT], lambda _: next(replies))
    agent.train("round_1", {"policy": []})

    ((pair,),) = agent.harness.backend.fits[0].data
    assert [e.target for e in pair if e.value < 0] == [(*left, stop), endless[:limit]]
    assert {e.target for e in pair if e.value > 0} == {chat.encode("right") + chat.to_user[:1]}


def test_demonstrations_must_name_their_tasks():
    with pytest.raises(UserError, match="such as 'train/0'"):
        method("eto", demonstrations=[walk(["right"] * 3, "mine")])
