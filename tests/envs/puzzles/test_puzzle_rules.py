"""The engines and experts, against plain rules on text, recorded levels and Gymnasium's table."""

import collections
import json
import lzma
import random

import numpy as np
import pytest

from comap_jax.data.demonstrations import demonstrate, play_by
from comap_jax.data.episodes import Step
from comap_jax.envs import make_env
from comap_jax.envs.puzzles import frozenlake, solver
from comap_jax.errors import EnvFault
from comap_jax.model.scratch import build_tokenizer
from tests.envs.conformance import Conformance

STEPS = {"Up": (-1, 0), "Down": (1, 0), "Left": (0, -1), "Right": (0, 1)}
GYMNASIUM_ACTIONS = {"Left": 0, "Down": 1, "Right": 2, "Up": 3}


class TestConformance(Conformance):
    @pytest.fixture(params=["sokoban", "frozenlake"])
    def env(self, request):
        return make_env(request.param)


class TestSlipperyConformance(Conformance):
    tasks_tried = 6

    @pytest.fixture
    def env(self):
        return make_env("frozenlake", slippery=True)

    def test_a_fork_and_its_parent_are_independent(self, env):
        """A fork neither changes its parent's slips nor foretells them, or another fork's."""
        agreements = collections.Counter()
        for task in env.tasks("train")[:300]:
            game, untouched = env.start(task), env.start(task)
            first, second = (game.fork().step("Up") for _ in range(2))
            outcome = game.step("Up")
            assert outcome == untouched.step("Up")
            agreements.update(parent=first == outcome, sibling=first == second)
        assert all(80 < count < 150 for count in agreements.values())  # A third, or more at edges.


def pushed(board, move):
    """Sokoban's rules, on the text itself."""
    cells = [list(row) for row in board.split("\n")]
    row, column = divmod(max(board.find("P"), board.find("S")), len(cells[0]) + 1)
    line = [(row + n * STEPS[move][0], column + n * STEPS[move][1]) for n in range(3)]

    def change(n, before, after):
        r, c = line[n]
        if fits := cells[r][c] in before:
            cells[r][c] = after[before.index(cells[r][c])]
        return fits

    change(0, "PS", "_O")
    moved = change(1, "_O", "PS") or (change(1, "X√", "PS") and change(2, "_O", "X√"))
    return "\n".join(map("".join, cells)) if moved else board


def fewest_moves(board):
    seen, frontier, moves = {board}, {board}, 0
    while frontier and all("X" in position for position in frontier):
        frontier = {pushed(position, move) for position in frontier for move in STEPS} - seen
        seen |= frontier
        moves += 1
    return moves if frontier else None


def of_levels(name, folder, *grids, **options):
    (folder / "own.jsonl").write_text("\n".join(json.dumps({"grid": grid}) for grid in grids))
    return make_env(name, data_dir=folder, **options)


@pytest.mark.parametrize(("split", "levels"), [("train", 150), ("test_hard", 40)])
def test_sokoban_follows_the_rules_and_its_expert_is_exact_after_any_play(split, levels, solve):
    env, rng, dead = make_env("sokoban"), random.Random(0), 0
    for task in env.tasks(split)[:levels]:
        game = env.start(task)
        assert env.type_of_task(task) == f"{fewest_moves(game.observation)} moves"
        for _ in range(rng.randrange(1, 25)):
            before, move = game.observation, rng.choice([*STEPS])
            admissible, outcome = game.admissible_actions(), game.step(move)
            assert outcome.observation == pushed(before, move)
            assert env.rejects(before, move, outcome.observation) == (move not in admissible)
            assert (
                outcome.done == outcome.success == outcome.reward == ("X" not in game.observation)
            )
            if outcome.done:
                break
        else:
            assert game.expert_action() in game.admissible_actions()
            needed, plan = fewest_moves(game.observation), solve(game, limit=80)
            assert (plan and len(plan)) == needed
            dead += needed is None
    assert 0 < dead < levels


def test_ragens_levels_take_their_recorded_number_of_moves(shared_data, solve):
    env = make_env("sokoban", data_dir=shared_data / "sokoban")
    with lzma.open(shared_data / "sokoban/ragen_validation_levels.jsonl.xz") as file:
        rows = list(map(json.loads, file))
    for task, row in zip(env.tasks("ragen_validation_levels"), rows, strict=True):
        game = env.start(task)
        assert game.observation == row["grid"]
        assert len(solve(game)) == row["fewest_moves"]


@pytest.mark.parametrize("split", ["unfiltered_test_000", "medium_valid_000", "hard_000"])
def test_boxobans_levels_are_read_and_solved(shared_data, split, solve):
    env = make_env("sokoban", data_dir=shared_data / "boxoban")
    assert len(env.tasks(split)) == 1000
    for task in env.tasks(split)[::250]:
        board = env.start(task).observation
        assert [len(board), *map(board.count, "XOP")] == [109, 4, 4, 1]
        for move in solve(env.start(task), limit=200):
            board = pushed(board, move)
        assert board.count("√") == 4


def test_a_level_past_the_experts_budget_is_a_fault_of_that_task(tmp_path, monkeypatch):
    env = of_levels("sokoban", tmp_path, "P_X___O")
    monkeypatch.setattr(solver, "MAX_EXPANSIONS", 3)
    with pytest.raises(EnvFault, match="gave up"):
        env.start("own/0").expert_action()
    assert env.type_of_task("own/0") is None


def test_progress_is_the_share_of_the_solution_and_nothing_when_dead(tmp_path):
    env = of_levels("sokoban", tmp_path, "_____\nPX__O\n_____", "PO_X")

    def progress(*moves):
        steps = (Step(move, "") for move in moves)
        return env.progress(play_by(env, "own/0", len(moves), lambda _: next(steps)))

    assert [progress(*["Right"] * n) for n in (1, 2, 3)] == pytest.approx([1 / 3, 2 / 3, 1])
    assert progress("Up") == progress("Right", "Up", "Right", "Down") == 0
    assert env.type_of_task("own/1") == "unsolvable"


def test_a_game_that_is_over_stays_so_and_pays_once():
    env = make_env("frozenlake")
    game = env.start("train/0")
    rewards = [game.step(game.expert_action()).reward for _ in range(12)]
    assert sum(rewards) == 1 and "√" in game.observation


def gymnasium_table(board, slippery):
    gymnasium = pytest.importorskip("gymnasium")
    rows = board.translate(str.maketrans("P_O", "SFH")).split("\n")
    return gymnasium.make("FrozenLake-v1", desc=rows, is_slippery=slippery).unwrapped.P


def cell_of(board):
    return next(at for at, symbol in enumerate(board.replace("\n", "")) if symbol in "PX√")


@pytest.mark.parametrize("slippery", [False, True])
@pytest.mark.parametrize("size", [4, 7])
def test_the_lake_moves_as_gymnasiums_does(slippery, size):
    env, rng = make_env("frozenlake", slippery=slippery, size=size), random.Random(0)
    surplus = collections.Counter()
    for task in env.tasks("train")[:15]:
        game, done = env.start(task), False
        table = gymnasium_table(game.observation, slippery)
        while not done:
            move = rng.choice([*STEPS])
            listed = table[cell_of(game.observation)][GYMNASIUM_ACTIONS[move]]
            outcomes = [game.fork().step(move) for _ in range(45 if slippery else 1)]
            seen = [(cell_of(o.observation), o.reward, o.done) for o in outcomes]
            assert set(seen) == {entry[1:] for entry in listed}
            for slip, (_, *entry) in enumerate(listed):
                chance = sum(p for p, *other in listed if other == entry)
                surplus[slip] += seen.count(tuple(entry)) / len(seen) - chance
            surplus["moves"] += 1
            done = game.step(move).done
    moves = surplus.pop("moves")
    assert all(abs(total / moves) < 0.03 for total in surplus.values())


@pytest.mark.parametrize("slippery", [False, True])
def test_the_lakes_expert_is_optimal_by_gymnasiums_table(slippery):
    env = make_env("frozenlake", slippery=slippery)
    for task in env.tasks("test")[:25]:
        episode = demonstrate(env, task, env.max_steps)
        table = gymnasium_table(episode.initial_observation, slippery)
        chance, cell, reward, done = np.transpose(
            [[table[s][a] * (3 // len(table[s][a])) for a in range(4)] for s in table], (3, 0, 1, 2)
        )
        chance, returns = chance / chance.sum(2, keepdims=True), np.zeros((16, 4))
        for _ in range(1500):
            later = frozenlake.DISCOUNT * (1 - done) * returns.max(1)[cell.astype(int)]
            returns = (chance * (reward + later)).sum(2)
        boards = [episode.initial_observation, *(step.observation for step in episode.steps)]
        for board, step in zip(boards, episode.steps, strict=False):
            choices = returns[cell_of(board)]
            assert choices[GYMNASIUM_ACTIONS[step.action]] == pytest.approx(choices.max(), abs=1e-6)
        assert slippery or env.type_of_task(task) == f"{len(episode.steps)} moves"


@pytest.mark.parametrize("typed", ["left", "LEFT", " Left. ", "`left`"])
def test_a_command_is_spelt_as_the_game_takes_it(typed):
    assert make_env("sokoban").command(typed) == "Left"


@pytest.mark.parametrize(("name", "tokens"), [("sokoban", 41), ("frozenlake", 19)])
@pytest.mark.parametrize("episodes", [0, 20])
def test_each_cell_and_each_move_is_one_token_whatever_the_corpus(name, tokens, episodes):
    env, rng = make_env(name), random.Random(0)
    played = [demonstrate(env, task, env.max_steps) for task in env.tasks("train")[:episodes]]
    corpus = [text for e in played for s in e.steps for text in (s.action, s.observation)]
    tokenizer = build_tokenizer(corpus, [env.instruction, *env.stock_pieces], env.pieces)
    size = env.start("train/0").observation.index("\n")
    assert [len(tokenizer.encode(move)) for move in STEPS] == [1] * 4
    for _ in range(100):
        board = "\n".join("".join(rng.choices(env.legend.symbols, k=size)) for _ in range(size))
        assert len(tokenizer.encode(board)) == tokens
        assert tokenizer.decode(tokenizer.encode(board)) == board
