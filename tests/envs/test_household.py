"""The generated games."""

import collections
import re

from comap_jax.envs import make_env
from comap_jax.envs.rooms.scene import TaskType


def rooms(env, split, count=200):
    return {env.start(task).observation.splitlines()[0] for task in env.tasks(split)[:count]}


def test_split_sizes(household):
    sizes = [len(set(household.tasks(split))) for split in household.splits]
    assert sizes == [50_000, 200, 200, 200]


def test_only_valid_seen_shares_rooms_with_train(household):
    train = rooms(household, "train", 5000)
    tuning, unseen = rooms(household, "tuning"), rooms(household, "valid_unseen")
    assert len(train) == 320
    assert rooms(household, "valid_seen") <= train
    assert len(train | tuning | unseen) == len(train) + len(tuning) + len(unseen)
    assert all(6 <= len(re.findall(r"\d+", room)) <= 10 for room in train)


def test_the_task_types_are_balanced_and_none_starts_won(household):
    games = [household.start(task) for task in household.tasks("valid_unseen")]
    types = collections.Counter(household.language.read_goal(g.observation).type for g in games)
    assert {types[task_type] for task_type in TaskType} == {33, 34}
    assert not any(game.step("look").success for game in games)


def test_games_follow_from_the_seed(household):
    def openings(env):
        return [env.start(task).observation for task in env.tasks("tuning")[:20]]

    assert openings(make_env("household", seed=0)) == openings(household)
    assert openings(make_env("household", seed=1)) != openings(household)


def test_the_first_place_to_look_is_often_wrong(household):
    misses = 0
    for task in household.tasks("valid_unseen"):
        game = household.start(task)
        game.step(game.expert_action())
        if game.expert_action().startswith("open"):
            game.step(game.expert_action())
        misses += game.expert_action().startswith("go to")
    assert 40 <= misses <= 140
