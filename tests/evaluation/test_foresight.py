"""Scores by depth, for a world model whose mistakes are known."""

import types

import pytest

from comap_jax.evaluation import foresight
from tests.scripted import Corridor, Corridors, walk


class NeverWalks:
    """It knows the corridor, but for `walk`, which it takes for `wait`."""

    scores = True

    def rollout(self, histories, plans):
        games = [Corridor(int(history[-1].split()[1])) for history in histories]
        return [
            [game.step(action.replace("walk", "wait")) for action in plan]
            for game, plan in zip(games, plans, strict=True)
        ]

    def log_probability(self, histories, actions, observations):
        found = self.rollout(histories, [[action] for action in actions])
        return [-9.0 * (x.observation != o) for (x,), o in zip(found, observations, strict=True)]

    def shown(self, observation):
        return observation

    def can_score(self, observation):
        return observation != "cell 3"

    def can_read(self, action):
        return action != "left"


def test_a_mistake_is_carried_into_the_later_depths():
    env = Corridors()
    env.echo = lambda observation, action: observation
    found = foresight.cases(NeverWalks(), env, [walk(["walk", "right", "wait", "right"])], 2)
    first, second = (types.SimpleNamespace(**row) for row in foresight.by_depth(found))
    assert (first.steps, first.exact_match, first.delta_f1) == (4, 0.75, 0.75)
    assert (first.echo_exact_match, first.log_likelihood, first.unscored) == (0.25, -3.0, 1)
    assert (second.steps, second.echo_exact_match, second.log_likelihood) == (3, 0.0, -4.5)
    assert second.exact_match == second.delta_f1 == pytest.approx(2 / 3)
    assert [case[:6] for case in foresight.worst(found, 5)] == [
        ("train/0", 1, 1, "walk", "cell 0", "cell 1")
    ]


def test_no_plan_goes_through_an_action_that_cannot_be_read():
    found = foresight.cases(NeverWalks(), Corridors(), [walk(["right", "left", "right"])], 3)
    assert [(case.step, case.depth) for case in found] == [(1, 1), (3, 1)]
