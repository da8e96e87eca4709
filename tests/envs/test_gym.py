"""Gymnasium, GEM and TextArena: the same seeds and actions give the same texts and rewards."""

import logging
import random
import sys

import gymnasium
import numpy as np
import pytest

from comap_jax.envs import make_env
from comap_jax.errors import UserError
from comap_jax.runner import trust
from tests.envs import gym_games
from tests.envs.conformance import Conformance

SEEDS = range(6)


class TestConformance(Conformance):
    @pytest.fixture
    def env(self):
        return make_env("gym", game="Dice-v0")

    def actions(self, env, task):
        return ["1", "0", "1"]


def assert_replays(env, recorded):
    """Plays all games in turn, and tries each action on a fork first."""
    outside = random.getstate(), np.random.get_state()[1].tolist()
    games = {seed: env.start(str(seed)) for seed in recorded}
    assert [game.observation for game in games.values()] == [r[0] for r in recorded.values()]
    for turn in range(max(len(steps) for _, steps in recorded.values())):
        for seed, (_, steps) in recorded.items():
            for action, *expected in steps[turn : turn + 1]:
                for game in games[seed].fork(), games[seed]:
                    outcome = game.step(action)
                    assert [outcome.observation, outcome.reward, outcome.done] == expected
    assert env.counts()["diverged_replays"] == 0
    assert (random.getstate(), np.random.get_state()[1].tolist()) == outside


@pytest.mark.parametrize(
    "game", ["Dice-v0", "tests.envs.gym_games:Dice-v0", "tests.envs.gym_games:Dice"]
)
def test_gymnasium(game):
    recorded = {}
    for seed in SEEDS:
        theirs = gymnasium.make("Dice-v0", goal=3)
        opening = theirs.reset(seed=seed)[0]
        recorded[seed] = opening, [(str(a), *theirs.step(a)[:3]) for a in (1, 0, 1, 1)]
    assert_replays(make_env("gym", game=game, arguments={"goal": 3}), recorded)


@pytest.mark.parametrize(
    "game", ["GuessTheNumber-v0-hard", "Minesweeper-v0-easy", "Game2048-v0-easy"]
)
def test_gem(game):
    level = logging.getLogger().level
    try:
        env = make_env("gym", game=f"gem:game:{game}")
    except UserError as error:
        pytest.skip(str(error)) if "pip install" in str(error) else pytest.fail(str(error))
    assert logging.getLogger().level == level
    recorded, make = {}, sys.modules["gem"].make
    for seed in SEEDS:
        chooser, theirs, steps = make(f"game:{game}"), make(f"game:{game}"), []
        actions = [chooser.sample_random_action() for _ in range(8)]
        opening, info = theirs.reset(seed)
        recorded[seed] = f"{opening}\n{info['suffix']}", steps
        for action in actions:
            seen, reward, terminated, truncated, info = theirs.step(action)
            steps.append((action, f"{seen}\n{info['suffix']}", reward, terminated or truncated))
            if terminated or truncated:
                break
    assert_replays(env, recorded)
    assert env.command("7") == env.command("\\boxed{7}") == "\\boxed{7}"


@pytest.mark.parametrize(
    ("game", "moves"),
    [
        ("GuessTheNumber-v0", [f"[{n}]" for n in range(1, 22)]),
        ("2048-v0", ["[up]", "[down]", "[left]", "[right]"]),
        ("TowerOfHanoi-v0", ["[A C]", "[A B]", "[C B]"]),
    ],
)
def test_textarena(game, moves):
    textarena, recorded = pytest.importorskip("textarena"), {}

    def news(theirs):
        return [text for sender, text, _ in theirs.get_observation()[1] if sender == -1]

    for seed in SEEDS:
        theirs, steps = textarena.make(f"{game}-raw"), []
        theirs.reset(num_players=1, seed=seed)
        recorded[seed] = "\n".join(news(theirs)), steps
        for action in random.Random(seed).choices(moves, k=10):
            done, seen, reward = theirs.step(action)[0], news(theirs), 0
            if done:
                rewards, details = theirs.close()
                seen, reward = [*seen, details[0]["reason"]], rewards[0]
            steps.append((action, "\n".join(seen), reward, done))
            if done:
                break
    assert_replays(make_env("gym", game=f"textarena:{game}"), recorded)


def test_hanoi_is_won_with_bare_moves_after_an_invalid_one():
    pytest.importorskip("textarena")
    env = make_env("gym", game="textarena:TowerOfHanoi-v0")
    game, moves = env.start("0"), ["B C", "A C", "A B", "C B", "A C", "B A", "B C", "A C"]
    outcomes = [game.step(env.command(move)) for move in moves]
    assert [env.is_rejection(each.observation) for each in outcomes] == [True] + [False] * 7
    assert [each.success for each in outcomes] == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (None, "needs env.game"),
        ("CartPole-v1", "must be text, not ndarray"),
        ("TowerOfHanoi-v0", "textarena:ID"),
        ("textarena:TowerOfHanio-v0", "Did you mean 'TowerOfHanoi-v0"),
        ("textarena:TicTacToe-v0", "for one player"),
        ("textarena:TwentyQuestions-v0", "hosted model"),
        ("gem:code:CodeContest", "run the agent's code"),
        (f"{gym_games.__name__}:shared", "a new game each time"),
    ],
)
def test_a_game_that_cannot_be_played_says_why(game, message):
    with pytest.raises(UserError, match=message):
        make_env("gym", game=game)


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gem", None)
    with pytest.raises(UserError, match="pip install --no-deps gem-llm"):
        make_env("gym", game="gem:game:Sudoku-v0-easy")


@pytest.mark.parametrize("game", ["strangers.games:make", "strangers.games:Maze-v0"])
def test_code_that_a_stored_run_names_needs_consent(game):
    stored = {"env.name": "gym", "env.game": game}
    with pytest.raises(UserError, match=f"--config.env.game={game}"):
        trust.require(stored, {"env.name": "gym"})
    trust.require(stored, {"env.game": game})
    trust.require(stored | {"env.game": "gem:rg:leg_counting"}, {})
