"""The fast engine on the real games."""

import json

import pytest

from comap_jax.envs import make_env


@pytest.fixture(scope="module")
def replays(shared_data):
    """Winning episodes recorded from the official engine."""
    lines = (shared_data / "alfworld" / "planner_replays.jsonl").read_text().splitlines()
    records = map(json.loads, lines)
    return [record | {"task": "/".join(record["game"].split("/")[1:4])} for record in records]


def test_golden_transcripts(alfworld, replays):
    assert len(replays) == 30
    for replay in replays:
        game = alfworld.start(replay["task"])
        outcomes = [game.step(action) for action in replay["actions"]]
        assert [outcome.observation for outcome in outcomes] == replay["observations"]
        assert [outcome.success for outcome in outcomes] == [False] * (len(outcomes) - 1) + [True]


def test_old_episodes_win_in_the_new_grammar(replays, copy_game, regenerate, tmp_path):
    for replay in replays:
        copy_game(replay["task"], regenerate)
    env = make_env("alfworld", data_dir=tmp_path)
    assert "move O to R" in env.instruction and "in/on" not in env.instruction
    for replay in replays:
        game = env.start(replay["task"])
        for action in replay["actions"]:
            if "in/on" in action:
                assert env.is_rejection(game.step(action).observation)
            outcome = game.step(env.command(action))
            if action.startswith("go to "):
                assert outcome.observation.startswith(f"You arrive at {action[6:]}. ")
        assert outcome.success


def test_help_is_a_command_only_in_the_new_grammar(
    alfworld, copy_game, regenerate, small_game, tmp_path
):
    copy_game(edit=regenerate)
    game = make_env("alfworld", data_dir=tmp_path).start(small_game)
    assert "help" in game.admissible_actions()
    assert game.step("help").observation.startswith("Available commands:\n")
    assert alfworld.is_rejection(alfworld.start(small_game).step("help").observation)


def test_receptacles_on_one_spot_need_no_walk(alfworld, small_game):
    game = alfworld.start(small_game)
    game.step("go to drawer 2")
    assert game.step("go to drawer 3").observation == "Nothing happens."
    assert game.step("examine drawer 3").observation == "On the drawer 3, you see a cellphone 2."


def test_look_does_not_repeat_the_furniture(alfworld, small_game):
    game = alfworld.start(small_game)
    assert "a bed 1" in game.observation
    assert game.step("look").observation.endswith("around you, you see nothing.")


def test_look_shows_an_object_moved_within_one_spot(alfworld, small_game):
    game = alfworld.start(small_game)
    for action in ("go to drawer 2", "take cellphone 2 from drawer 3", "open drawer 2"):
        game.step(action)
    assert game.step("look").observation.endswith("Next to it, you see nothing.")
    game.step("put cellphone 2 in/on drawer 2")
    assert game.step("look").observation.endswith("Next to it, you see a cellphone 2.")


def test_the_splits_list_each_game_once(alfworld):
    tasks = {split: alfworld.tasks(split) for split in alfworld.splits}
    assert [len(tasks[split]) for split in alfworld.splits] == [3357, 196, 140, 134]
    assert all(listed == sorted(set(listed)) for listed in tasks.values())
    train, tuning = ({task.split("/")[1] for task in tasks[split]} for split in ("train", "tuning"))
    assert not train & tuning


def test_a_few_games_make_a_data_folder(alfworld, copy_game, tmp_path, monkeypatch, solve):
    tasks = alfworld.tasks("train")[::1000]
    for task in tasks:
        copy_game(task)
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    env = make_env("alfworld")
    assert len(env.tasks("tuning")) == 1
    assert sorted(env.tasks("train") + env.tasks("tuning")) == tasks
    assert all(solve(env.start(task)) for task in tasks)
