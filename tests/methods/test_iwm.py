import dataclasses
import itertools
import random

import pytest

from comap_jax import make_env
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import Step
from comap_jax.errors import UserError
from comap_jax.methods.iwm import Branched
from tests import trained
from tests.scripted import REJECTED, Corridor, Corridors
from tests.trained import WON, says, taught


def outcomes(iwm):
    """What follows the system prompt in each example of the first phase, and its target."""
    examples = taught(iwm.harness.backend.fits[0].data)
    assert {term for term, _, _ in examples} == {"state"}
    return sorted((read.split("else.")[1], target) for _, read, target in examples)


def test_the_policy_learns_real_outcomes_and_then_imitates():
    iwm, params = trained.method("iwm", **{"iwm.branches": 8}), {"policy": []}
    for stage in iwm.stages(iwm.config):
        params = iwm.train(stage, params)
    assert params == {"policy": ["world_model", "policy"]}

    histories = "cell 0", "cell 0rightcell 1", "cell 0rightcell 1rightcell 2"
    moves = {"right": 1, "walk": 1, "left": -1, "wait": 0}
    assert outcomes(iwm) == sorted(
        (history + action, f"cell {cell + move}")
        for cell, history in enumerate(histories)
        for action, move in moves.items()
    )
    first, second = iwm.harness.backend.fits
    assert [(term, y) for term, _, y in taught(second.data)] == [("imitation", "right")] * 3
    assert (first.settings, second.settings) == (iwm.config.iwm, iwm.config.warm_start.policy)
    assert (iwm.harness.costs.env_steps, iwm.harness.costs.expert_queries) == (12, 0)


@pytest.mark.parametrize("seed", range(3))
def test_each_branch_is_what_a_new_game_gives(seed):
    env = make_env("household")
    task = env.tasks("train")[seed]
    shown = [demonstrate(env, task, 8, noise=0.3, seed=s) for s in (seed, seed + 9)]
    settings = {"iwm.branches": 3, "prompt.context_length": 2048, "train.row_length": 2048}
    iwm = trained.method("iwm", None, shown, env, seed=seed, **settings)
    (branched,) = iwm.harness.rollout("branches", {}, [(task, 0)], iwm.replay, list[Branched], True)

    assert [episode for episode, _ in branched] == shown
    for episode, branches in branched:
        for t, (taken, tried) in enumerate(zip(episode.steps, branches, strict=True)):
            assert len({step.action for step in tried} - {taken.action}) == 3 * (not taken.random)
            for step in tried:
                game = env.start(task)
                for earlier in episode.steps[:t]:
                    game.step(earlier.action)
                assert step.action in game.admissible_actions()
                assert game.step(step.action).observation == step.observation


def test_with_no_expert_and_no_list_the_policy_proposes_and_every_fork_is_closed():
    forks = []

    class Bare(Corridor):
        admissible_actions = expert_action = None

        def fork(self):
            forks.append(Bare(self.cell))
            return forks[-1]

        def close(self):
            self.closed = True

    env, samples = Corridors(lambda task: Bare()), itertools.cycle(["right", "jump", "", "left"])
    env.has_expert = env.lists_actions = False
    misremembered = dataclasses.replace(WON, steps=(Step("right", "a meadow", "onward"),))
    foreign = dataclasses.replace(WON, task_id="mine", steps=(Step("wait", "a wall"),))
    iwm = trained.method("iwm", lambda *_: says(next(samples)), [misremembered, foreign], env)
    iwm.train("world_modelling", {"policy": []})
    assert outcomes(iwm) == [
        ("cell 0jump", REJECTED[:24]),
        ("cell 0left", "cell -1"),
        ("cell 0right", "cell 1"),
        ("cell 0wait", "a wall"),
    ]
    assert [fork.closed for fork in forks] == [True, True]


def test_an_action_too_long_to_say_is_not_tried():
    class Wordy(Corridor):
        def admissible_actions(self):
            return ["left", "right", "x" * 30]

        def fork(self):
            return Wordy(self.cell)

    iwm = trained.method("iwm", env=Corridors(lambda task: Wordy()), **{"prompt.cut": False})

    def program(task, observation):
        return iwm.alternatives(iwm.prompts.start(observation), " right", random.Random(0))

    found = iwm.harness.rollout("list", {}, [("train/0", 0)], program, list[str], privileged=True)
    assert found == [["left"]]


def test_demonstrations_that_cannot_be_replayed_are_refused():
    with pytest.raises(UserError, match="none has the `task_id` of a training task"):
        trained.method("iwm", demonstrations=[dataclasses.replace(WON, task_id="tuning/0")])
