"""The expert on whole splits."""

import pytest

from comap_jax.envs import make_env
from comap_jax.errors import UserError

LEAST_WON = {"household": 0.99, "alfworld": 0.97}


@pytest.mark.parametrize("split", ["train", "tuning", "valid_seen", "valid_unseen"])
def test_it_wins(env, split, solve):
    tasks = env.tasks(split)[:4000]
    won = [solve(env.start(task), env.max_steps) is not None for task in tasks]
    assert sum(won) >= LEAST_WON[env.name] * len(tasks)


def test_it_recovers_from_random_play_and_its_wins_replay(env, wander, solve):
    tasks, won = env.tasks("valid_seen") + env.tasks("tuning"), 0
    for seed, task in enumerate(tasks):
        game = env.start(task)
        prefix = [action for action, _ in wander(game, 10 + seed % 10, seed)]
        if actions := solve(game, env.max_steps):
            replay = env.start(task)
            won += [replay.step(action) for action in prefix + actions][-1].success
    assert won >= LEAST_WON[env.name] * len(tasks)


def test_asking_does_not_change_later_answers(env, wander):
    for task in env.tasks("valid_unseen")[::10]:
        silent, asked = env.start(task), env.start(task)
        for action, _ in wander(silent, 20):
            asked.expert_action()
            asked.step(action)
        assert asked.expert_action() == silent.expert_action()


def test_its_priors_come_from_training_games_only(alfworld, copy_game, small_game, tmp_path, solve):
    copy_game()
    copy_game(alfworld.tasks("train")[0])
    for split in ("tuning", "valid_seen"):
        copy_game(alfworld.tasks(split)[0]).write_text("unreadable")
    env = make_env("alfworld", data_dir=tmp_path)
    assert solve(env.start(small_game))
    with pytest.raises(UserError, match="not valid JSON"):
        env.check("tuning")
