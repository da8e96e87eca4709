import math

import pytest

from comap_jax.envs import Game, Outcome
from comap_jax.methods.rap import Node
from tests import prompted, scripted

ROADS = {
    ("gate", "avenue"): "garden",
    ("gate", "ditch"): "tunnel",
    ("tunnel", "avenue"): "pit",
    ("tunnel", "ditch"): "vault",
    ("vault", "avenue"): "vault",
    ("vault", "ditch"): "vault",
}
"""Every other road leads to the pit."""
USEFUL = {"garden": 0.6, "tunnel": 0.3, "pit": 0.05, "vault": 0.95}


class Castle(Game):
    observation = "gate"

    def step(self, action):
        self.observation = ROADS.get((self.observation, action), "pit")
        won = self.observation == "vault"
        return Outcome(self.observation, float(won), won or self.observation == "pit", won)


def castle_model():
    """It knows the roads. It prefers the avenue, and at first sight the garden."""
    samples = []

    def answer(asked):
        if asked.request.forced:
            useful = USEFUL[asked.last.split()[0]]
            yes = prompted.CHAT.decode(asked.request.forced) == "Yes"
            return "", math.log(0.1 * (useful if yes else 1 - useful))
        if asked.request.role == "world_model":
            return ROADS.get(tuple(asked.turns[-2:]), "pit")
        samples.append(asked)
        avenue = not asked.request.temperature or len(samples) % 2
        return ("avenue", math.log(0.7)) if avenue else ("ditch", math.log(0.3))

    return answer


def play(name, **search):
    settings = {"rap": {"actions": 2, **search}, "eval.temperature": 0}
    env = scripted.Corridors(lambda task: Castle())
    return prompted.evaluate(prompted.method(name, castle_model(), settings, env))


def test_the_search_finds_a_win_that_greedy_play_misses():
    for greedy in play("react"), play("rap", depth=1):  # By likelihood, and by the next reward.
        assert prompted.actions(greedy[1][0])[0] == "avenue"
        assert not greedy[1][0].success
    record, (episode,), _ = play("rap")
    assert (prompted.actions(episode), episode.success) == (["ditch", "ditch"], True)
    assert (record["acting_costs"]["env_steps"], record["delta_f1"]) == (2, 1)


def finish(program, *replies):
    return scripted.drive(program, replies)[0]


def says(text, *log_probs):
    return scripted.Reply(prompted.CHAT.encode(text), log_probs, None, 0.0)


def expand(settings, *replies):
    rap = prompted.method("rap", None, settings)
    agent = rap.agent("Task: bring a warm apple to the table")  # Four words are long enough.
    return finish(agent.expand(rap.prompts.start("cell 0")), *replies)


def test_an_edges_reward():
    (child,) = expand(
        {"rap.actions": 1},
        says("Thought: hm", -9, -9, -9, -9),
        says("Action: take it", -9, -9, -1, -2),
        says("An Apple on the table."),
        says("Yes", math.log(0.3)),
        says("No", math.log(0.1)),
    )
    assert child.heuristic == pytest.approx(0.6 * 0.75 + 0.2 * 0.5)
    assert child.reward == pytest.approx(child.heuristic + 0.2 * -1.5)


def test_on_a_server_shares_of_samples_stand_for_probabilities():
    first, second = expand(
        {"model.url": "http://127.0.0.1:1/v1", "rap.samples": 4},
        *map(says, ["go on", "wait", "go on", "go on"]),
        *map(says, ["a hall", "Action: Yes.", "**yes**", "No, not yes"]),
        *map(says, ["a hall", "no", "Yesterday", ""]),
    )
    assert first.reward == pytest.approx(0.6 * 2 / 3 + 0.2 * math.log(3 / 4) / 2)
    assert second.reward == pytest.approx(0.2 * math.log(1 / 4))


def test_visits_follow_uct():
    """Two arms pay 1 and 0. With N paths, the second's score is 1.4 sqrt(ln N), and the first's
    1 + 1.4 sqrt(ln N / (N - 2)): 1.87 against 1.94 at N = 6, then 1.95 against 1.87 at N = 7.
    """

    def visits(simulations):
        rap = prompted.method("rap", None, {"rap.simulations": simulations, "rap.depth": 1})
        arms = [Node(None, reward=reward, heuristic=reward) for reward in (0.0, 1.0)]

        def expand(*_):
            yield from ()
            return arms

        agent = rap.agent("cell 0")
        agent.expand = expand
        finish(agent.act(None))
        return [arm.visits for arm in arms]

    assert [visits(n) for n in (1, 2, 6, 7)] == [[0, 1], [1, 1], [1, 5], [2, 5]]


def test_a_policy_that_gives_no_action_still_takes_its_step():
    rap = prompted.method("rap", lambda _: "", {"env.max_steps": 1})
    record, _, asked = prompted.evaluate(rap)
    assert (record["invalid_action_rate"], len(asked)) == (1, 32 + 2)
