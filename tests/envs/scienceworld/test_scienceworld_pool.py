"""The pool, games and stored gold paths, on a stand-in simulator."""

import concurrent.futures
import json
import random

import pytest

from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import Episode, Step
from comap_jax.envs import make_env
from comap_jax.envs.scienceworld import pool, text
from comap_jax.envs.scienceworld.simulator import Reply
from comap_jax.errors import EnvFault

TASK = "boil/0"


@pytest.fixture
def env(stand_in):
    return make_env("scienceworld", workers=3)


def play(game, *actions):
    return [game.step(action) for action in actions][-1]


@pytest.mark.parametrize("worlds", [1, 256])
def test_games_and_forks_on_threads_see_only_their_own_actions(env, monkeypatch, worlds):
    monkeypatch.setattr(pool, "WORLDS_PER_SIMULATOR", worlds)
    monkeypatch.setattr(pool, "REMEMBERED_TASKS", 2)

    def wander(seed):
        rng, task = random.Random(seed), f"boil/{seed % 3}"
        games = [(env.start(task), [task])]
        for _ in range(60):
            game, past = rng.choice(games)
            if rng.random() < 0.2:
                games.append((game.fork(), list(past)))
            elif rng.random() < 0.2:
                assert game.step("xyzzy").observation == text.UNPARSED
            else:
                past.append(rng.choice("abc"))
                assert game.step(past[-1]).observation.splitlines()[0] == "_".join(past)

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        list(threads.map(wander, range(24)))
    assert env.counts()["diverged_forks"] == 0 < env.counts()["replayed_steps"]


def test_many_open_games_replay_nothing(env, stand_in):
    games = [env.start(f"find-animal/{i}") for i in range(100)]
    for action in "abcde":
        for game in games:
            game.fork().step("xyzzy")
            game.fork().step(action)
            game.step(action)
    assert stand_in.loads == 100
    assert env.counts()["replayed_steps"] == 0
    assert (env.counts()["simulator_steps"], env.counts()["remembered_steps"]) == (1000, 500)


def test_a_replay_may_list_things_in_another_order(env, stand_in):
    game = env.start(TASK)
    play(game, "a")
    game.fork().step("b")
    stand_in.weather = "mild dry"
    assert game.step("c").observation.startswith("boil/0_a_c")


def test_a_diverged_fork_is_counted_once_and_plays_on_apart(env, stand_in):
    game = env.start(TASK)
    play(game, "a")
    fork = game.fork()
    play(game, "b")
    stand_in.weather = "wet"
    assert play(fork, "c", "d").observation == "boil/0_a_c_d\nwet"
    assert env.counts()["diverged_forks"] == 1
    stand_in.weather = "dry mild"
    assert play(env.start(TASK), "a", "c").observation == "boil/0_a_c\ndry mild"


def test_a_game_that_cannot_be_restored_is_a_fault_and_can_start_afresh(env, stand_in):
    game = env.start(TASK)
    play(game, "a")
    game.fork().step("b")
    stand_in.weather = "wet"
    with pytest.raises(EnvFault, match="boil/0 could not be restored"):
        game.step("c")
    assert play(env.start(TASK), "a", "c").observation == "boil/0_a_c\nwet"


def test_one_crash_is_hidden_and_two_are_a_fault(env, stand_in):
    game = env.start(TASK)
    play(game, "a")
    stand_in.crashes = 1
    assert game.step("b").observation.startswith("boil/0_a_b\n")
    assert env.counts()["simulator_restarts"] == 1
    stand_in.crashes = 2
    with pytest.raises(EnvFault):
        game.step("c")
    assert game.step("d").observation.startswith("boil/0_a_b_d\n")


@pytest.mark.parametrize("seed", range(20))
def test_rewards_add_up_to_the_best_score(env, seed):
    rng, game = random.Random(seed), env.start(TASK)
    scores = [*(rng.randrange(100) for _ in range(6)), rng.choice([-100, 100])]
    outcomes = [game.step(f"score {score}") for score in scores]
    assert sum(o.reward for o in outcomes) == pytest.approx(max(scores) / 100)
    assert [o.done for o in outcomes] == [False] * 6 + [True]
    assert [o.success for o in outcomes] == [score == 100 for score in scores]


def test_running_out_of_etos_steps_at_a_partial_score_is_no_success(stand_in, shared_data):
    env = make_env("scienceworld", scheme="eto", data_dir=shared_data / "scienceworld")
    game = env.start("lifespan-longest-lived/0")
    assert not play(game, "score 50", *["xyzzy"] * 8).done
    outcome = game.step("xyzzy")
    assert outcome.done and not outcome.success


def test_the_expert_shows_no_waiting_after_a_losing_path(env, stand_in, monkeypatch):
    def gold_history(self, name, variation):
        paths = ["mix", "score 100"], ["mix", "score 40"], ["mix"] * 9, ["score -100"]
        return [{"action": action, "observation": ""} for action in paths[variation]]

    monkeypatch.setattr(stand_in, "gold_history", gold_history)
    won, lost, long = (demonstrate(env, f"boil/{i}", 5) for i in range(3))
    assert (won.success, len(long.steps)) == (True, 5)
    assert ([step.action for step in lost.steps], lost.reward) == (["mix", "score 40"], 0.4)
    with pytest.raises(EnvFault, match="no first step for boil/3"):
        env.start("boil/3").expert_action()
    assert not play(env.start("boil/1"), "mix", "score 40").done


def test_the_expert_waits_where_that_wins(env, stand_in, monkeypatch):
    def step(self, world, action):
        world.append(action)
        return Reply(action, 100 * (world.count("wait1") == 3))

    monkeypatch.setattr(stand_in, "gold_history", lambda *_: [{"action": "mix", "observation": ""}])
    monkeypatch.setattr(stand_in, "step", step)
    episode = demonstrate(env, TASK, 9)
    assert ([step.action for step in episode.steps], episode.success) == (
        ["mix", *["wait1"] * 3],
        True,
    )


def test_a_simulator_that_starts_no_task_is_an_outage_at_once(env, stand_in, monkeypatch):
    def load(*_):
        raise EnvFault("It crashed.")

    monkeypatch.setattr(stand_in, "load", load)
    with pytest.raises(EnvFault, match="No task starts, of 3 tried"):
        env.check("test")


@pytest.mark.parametrize(
    ("actions", "sound"),
    [
        (["spoil", "mix", "stir", "wait1", "wait1"], 3),
        (["poison", "mix", "stir"], 2),
        (["mix", "score -100"], 2),
    ],
)
def test_what_is_kept_after_an_action_that_cannot_be_mended(
    env, stand_in, monkeypatch, actions, sound
):
    def step(self, world, action):
        world.append(action)
        stirred = -100 if "poison" in world else 0 if "spoil" in world else 100
        return Reply(action, {"stir": stirred, "score -100": -100}.get(action, 0))

    gold = [{"action": action, "observation": ""} for action in ("mix", "stir")]
    monkeypatch.setattr(stand_in, "gold_history", lambda *_: gold)
    monkeypatch.setattr(stand_in, "step", step)
    lost = Episode(TASK, False, 0.0, "", tuple(Step(action, action) for action in actions))
    assert env.sound_steps(lost) == sound


def test_a_gold_path_is_made_once_for_all_threads_and_runs(env, stand_in, solve):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        paths = list(threads.map(lambda _: solve(env.start(TASK)), range(8)))
    assert paths == [["mix", "score 100"]] * 8
    assert solve(make_env("scienceworld").start(TASK)) == paths[0]
    assert stand_in.golds == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:20],
        lambda data: data.replace(b"mix", b"\xff\xfe"),
        lambda data: json.dumps(json.loads(data) | {"format_version": 0}).encode(),
        lambda data: json.dumps(json.loads(data) | {"task": "boil/1"}).encode(),
    ],
)
def test_a_damaged_gold_path_is_made_again(env, stand_in, tmp_path, damage):
    env.start(TASK).expert_action()
    (file,) = tmp_path.rglob("*.json")
    file.write_bytes(damage(whole := file.read_bytes()))
    assert make_env("scienceworld").start(TASK).expert_action() == "mix"
    assert (stand_in.golds, file.read_bytes()) == (2, whole)
