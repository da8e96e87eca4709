"""Whatever a game file holds, it gives a game that can be played, or an error that names it."""

import json
import random

import pytest

from comap_jax.envs.alfworld import game_file, text
from comap_jax.envs.rooms.engine import RoomGame
from comap_jax.envs.rooms.expert import Knowledge
from comap_jax.envs.rooms.priors import Priors
from comap_jax.errors import UserError
from tests.mutations import dumps, is_text, mutated_value, raw, saved

WORDS = "#intro#", "#task#", "{r.name}", "(and ", "(:goal ", "(:init ", "_bar_", '"""', " room 7"


def outcome(path, rng):
    """Loads a game and plays it a little."""
    try:
        loaded = game_file.load(path, with_rules=True)
    except UserError as error:
        assert str(path) in str(error) and len(str(error)) < 1000
        return "refused"
    if loaded is None:
        return "unsolvable"
    knowledge = Knowledge(text.language(loaded.put), Priors(lambda: [loaded.scene]))
    game = RoomGame(loaded.scene, loaded.rules, knowledge)
    for _ in range(6):
        assert is_text(game.observation) and 0 <= game.progress() <= 1
        actions = game.admissible_actions()
        assert {"look", "inventory"} <= set(actions)
        try:
            actions = rng.choice([actions, [game.expert_action()]])
        except UserError as error:
            assert "does not understand the task" in str(error)
        game.step(rng.choice(actions))
    return "played"


def fuzz(games, path, seed):
    rng = random.Random(seed)
    path.write_bytes(saved(rng, dumps(mutated_value(rng, rng.choice(games), WORDS), indent=1)))
    return outcome(path, rng)


@pytest.fixture
def fields(copy_game):
    return json.loads(copy_game().read_text())


@pytest.fixture
def edited(fields, tmp_path):
    """Writes a game in which a part of one field is replaced."""

    def write(key, old, new):
        assert old in fields[key]
        path = tmp_path / "game"
        path.write_text(json.dumps(fields | {key: fields[key].replace(old, new, 1)}))
        return path

    return write


def symbols(count, uses):
    """Makes the opening lead through `count` symbols, each of which uses the next."""
    chain = {f"s{n}": [{"rhs": f"#s{n + 1}#" * uses}] for n in range(count)}
    chain |= {f"s{count}": [{"rhs": ""}], "intro": [{"rhs": "#s0##task#"}]}
    return "grammar", '"notImplemented"', json.dumps(chain)[1:-1] + ', "notImplemented"'


def facts(lines):
    return "pddl_problem", "(:init", "(:init " + "".join(lines)


def test_a_mutated_game_is_played_or_refused(fields, regenerate, tmp_path):
    games = fields, regenerate(fields)
    outcomes = {fuzz(games, tmp_path / "game", seed) for seed in range(150)}
    assert outcomes == {"played", "refused", "unsolvable"}


REFUSED = {
    "deep domain": ("pddl_domain", "(:functions", "(" * 5000 + ")" * 5000 + "(:functions", "nest"),
    "deep goal": ("pddl_problem", "(:goal", "(:goal" + "(and " * 5000 + ")" * 5000, "nest"),
    "deep grammar": ("grammar", '"TODO"', "[" * 5000, "malformed"),
    "long chain": (*symbols(5000, 1), "more than 2,000 symbols"),
    "doubling chain": (*symbols(50, 2), "more than 2,000 symbols"),
    "cycle": ("grammar", "#task#", "#intro#", "more than 2,000 symbols"),
    "long reply": ("grammar", "You close", "x" * 10_001, "10,000 characters"),
    "long task": ("grammar", "Your task", "{" * 200_000, "10,000 characters"),
    "open braces": ("grammar", "You close", "{" * 200_000, "10,000 characters"),
    "long command": ("grammar", '"open {r}', '"' + "{" * 200_000, "10,000 characters"),
    "long fact": (*facts(["(", "x " * 5000, ")"]), r"x +\.\.\. +x"),
    "many things": (*facts(f"(pickupable a_bar_{n})" for n in range(2001)), "2,000 things"),
    "escape in the task": ("grammar", "Your task", "\\q", "task is malformed"),
    "surrogate in the task": ("grammar", "Your task", "\\ud83d", "half of a character"),
    "surrogate in a reply": ("grammar", "You close", "\\ud83d", "half of a character"),
    "surrogate in a command": ("grammar", '"put {o}', '"\ud83d {o}', "half of a character"),
    "surrogate in a name": (*facts(["(pickupable \ud83d_bar_1)"]), "half of a character"),
    "surrogate in a rule": ("pddl_domain", "(:action look", "(:action look \ud83d", "'look'"),
}
PLAYED = {
    "chain": symbols(1500, 1),
    "empty reply": ("grammar", "You are not carrying anything.", ""),
    "long number": ("grammar", "Welcome", "room " + "9" * 5000),
    "open commands": ("grammar", "action look", 'action a{template::"' * 20_000 + "\naction look"),
    "surrogate in a comment": facts(["; \ud83d\n"]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_extreme_game_is_refused(edited, case):
    *edit, cause = REFUSED[case]
    path = edited(*edit)
    with pytest.raises(UserError, match=f"{path}: .*{cause}"):
        game_file.load(path, with_rules=True)


@pytest.mark.parametrize("case", PLAYED)
def test_an_odd_game_is_played(edited, case):
    assert outcome(edited(*PLAYED[case]), random.Random(0)) == "played"


@pytest.mark.parametrize("value", ["[" * 10**6 + "]" * 10**6, "9" * 5000], ids=["deep", "long"])
def test_json_that_python_cannot_read_is_refused(tmp_path, value):
    (path := tmp_path / "game").write_text(dumps({"solvable": raw(value)}))
    with pytest.raises(UserError, match=f"{path}: it is not valid JSON"):
        game_file.load(path, with_rules=False)


def test_a_file_is_read_up_to_the_limit(fields, tmp_path):
    (path := tmp_path / "game").write_text(json.dumps(fields).ljust(game_file.MAX_BYTES))
    assert game_file.load(path, with_rules=True)
    with path.open("a") as file:
        file.write(" ")
    with pytest.raises(UserError, match=f"{path}: .*limit of 4 MiB"):
        game_file.load(path, with_rules=True)
