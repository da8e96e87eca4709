"""GRPO's and GiGPO's returns and advantages, against values worked out on paper."""

import dataclasses
import math
import random

import pytest

from comap_jax.errors import UserError
from comap_jax.inference.requests import Reply
from comap_jax.methods.gigpo import by_state, discounted, similarity
from comap_jax.methods.grpo import Rollout, standardised
from tests import scripted
from tests.methods.iterative import method
from tests.scripted import walk

HALVING = {"rl.discount": 0.5}


def rollout(*actions, matches=()):
    episode = walk(actions)
    rewards = [0.0] * (len(actions) - 1) + [episode.reward]
    sampled = {"tokens": (1,), "end": (), "log_probs": (-1.0,)}
    steps = zip(episode.steps, rewards, strict=True)
    steps = tuple(dataclasses.replace(step, reward=r, **sampled) for step, r in steps)
    return Rollout(dataclasses.replace(episode, steps=steps), matches)


QUICK = rollout("right", "right", "right")
SLOW = rollout("right", "wait", "right", "right")
LOST = rollout("wait", "left")


def close(rows):
    return [pytest.approx(row, abs=1e-4) for row in rows]


def test_returns():
    assert discounted([1, 0, 4], 0.5) == [2, 2, 4]


def test_standardising_uses_the_sample_deviation():
    assert standardised([1, 0, 0, 0]) == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-5)
    assert standardised([0.1] * 3) == [0, 0, 0] and standardised([7]) == [0]


def test_similarity_counts_matching_characters_however_long_the_texts():
    assert similarity("abcd", "abXd") == 2 * 3 / 8
    assert similarity("a", "A") == 0
    assert similarity("x" + "ab" * 150, "y" + "ab" * 150) == 2 * 300 / 602


def test_grpo_gives_each_step_its_episodes_advantage():
    won, lost = 1 / math.sqrt(3), -2 / math.sqrt(3)
    found = method("grpo").advantages([QUICK, SLOW, LOST])
    assert found == close([[won] * 3, [won] * 4, [lost] * 2])


def test_gigpo_adds_the_advantage_among_steps_from_one_state():
    """The returns are 1/4, 1/8, 0, 0 from cell 0; 1/2, 1/4, 1/2 from cell 1; 1, 1 from cell 2."""
    a, b, c = (x / math.sqrt(11 / 3) for x in (2.5, 0.5, -1.5))
    up, down = 1 / math.sqrt(3), -2 / math.sqrt(3)
    steps = [[a, up, 0], [b, down, up, 0], [c, c]]
    alone = method("gigpo", {**HALVING, "rl.episode_weight": 0})
    assert alone.advantages([QUICK, SLOW, LOST]) == close(steps)

    both = method("gigpo", {**HALVING, "rl.episode_weight": 2})
    summed = [[x + 2 * e for x in row] for row, e in zip(steps, (up, up, down), strict=True)]
    assert both.advantages([QUICK, SLOW, LOST]) == close(summed)


def test_like_states_join_the_first_group_that_is_near_enough():
    states, returns, half = [["aaaaaaaaab"], ["aaaaaaaaac"], ["z"]], [[1], [0], [5]], 0.5**0.5
    assert by_state(states, returns, 0.9) == close([[half], [-half], [0]])
    assert by_state(states, returns, 0.91) == by_state(states, returns, 1) == [[0], [0], [0]]


def test_advantages_by_state_add_up_to_nothing():
    rng = random.Random(0)
    for _ in range(50):
        states = [rng.choices("abcd", k=rng.randint(1, 6)) for _ in range(4)]
        returns = [[rng.random() for _ in row] for row in states]
        assert sum(map(sum, by_state(states, returns, 1))) == pytest.approx(0, abs=1e-6)


def test_predictions_scale_the_return_and_earn_a_failure_nothing():
    agent = method("role_agent", HALVING)
    predicted = QUICK._replace(matches=[[1.0, 0.5], [0.0, 1.0], [0.2]])
    assert agent.returns(predicted) == [0.25 * 2.25, 0.5 * 1.5, 1.2]
    assert agent.returns(LOST._replace(matches=[[1.0], [1.0]])) == [0, 0]


def test_a_rollout_keeps_the_tokens_that_were_sampled_and_their_log_probabilities():
    agent, tokens = method("grpo", {"env.max_steps": 2}), scripted.chat().encode("right")
    n, stop = len(tokens), scripted.chat().stop_ids[0]
    replies = [Reply(tokens, (-1.0,) * n, stop, 0, -2.0), Reply(tokens, (-3.0,) * n, None, 0)]
    played, requests = scripted.drive(agent.roll_out("t", "cell 0"), replies, scripted.Corridor())

    (first,), (second,) = agent.group_examples([played, QUICK])[0]
    assert (first.history, second.history) == (requests[0].prompt, requests[2].prompt)
    assert (first.target, first.tags) == ((*tokens, stop), (-1.0,) * n + (-2.0,))
    assert (second.target, second.tags) == (tokens, (-3.0,) * n)
    assert first.value == pytest.approx(-(0.5**0.5), abs=1e-4)


def test_ties_are_left_out_only_if_asked():
    assert len(method("grpo").group_examples([QUICK, SLOW])) == 2
    assert method("grpo", {"rl.skip_ties": True}).group_examples([QUICK, SLOW]) == []
    assert len(method("gigpo", {"rl.skip_ties": True}).group_examples([QUICK, SLOW])) == 2


def test_a_rejected_step_alone_bears_the_invalid_cost():
    agent = method("grpo", {"rl.invalid_cost": 0.25, "rl.skip_ties": True})
    (clumsy,) = agent.group_examples([QUICK, rollout("right", "jump", "right", "right")])
    assert [example.value for (example,) in clumsy] == [0, -0.25, 0, 0]


def test_a_group_of_one_is_refused():
    with pytest.raises(UserError, match=r"rl\.group must be a whole number, 2 or more"):
        method("grpo", {"rl.group": 1})
