"""Generated splits, options, and files of levels."""

import gzip
import json
import lzma
import os
import statistics
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats

from comap_jax.envs import make_env
from comap_jax.envs.puzzles import files
from comap_jax.errors import UserError

LEVEL = "#####\n#@$.#\n#####"
GRID = "#####\n#PXO#\n#####"


def boards(env, split, count=None):
    return [env.start(task).observation for task in env.tasks(split)[:count]]


def room(board):
    """The board without what moves, the same however it is turned or mirrored."""
    cells = np.array([[*row] for row in board.translate(str.maketrans("PXS", "__O")).split("\n")])
    return min(np.rot90(side, turns).tobytes() for side in (cells, cells.T) for turns in range(4))


def lengths(env, split, count=None):
    return [int(env.type_of_task(task).split()[0]) for task in env.tasks(split)[:count]]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sokoban", [{}, {"seed": 1}, {"min_moves": 1}, {"size": 8, "boxes": 2}]),
        ("frozenlake", [{}, {"seed": 1}, {"slippery": True, "max_moves": 3}]),
    ],
)
def test_no_room_is_in_two_splits_whatever_the_seed_and_the_options(name, settings):
    owners = {}
    for options in settings:
        env = make_env(name, **options)
        for split in env.splits:
            for board in boards(env, split, 20 if env.max_steps > 15 else 250):
                assert owners.setdefault(room(board), split) == split


@pytest.mark.parametrize(("name", "least", "most"), [("sokoban", 3, 12), ("frozenlake", 2, 8)])
def test_held_out_levels_are_distinct_and_as_hard_as_training_levels(name, least, most):
    env = make_env(name)
    assert [len(env.tasks(split)) for split in env.splits[:3]] == [20_000, 500, 1000]
    train = lengths(env, "train", 2000)
    assert set(train) == set(range(least, most + 1))
    for split in "tuning", "test":
        assert len(set(boards(env, split))) == len(env.tasks(split))
        assert scipy.stats.mannwhitneyu(lengths(env, split), train).pvalue > 0.01


@pytest.mark.parametrize(
    ("options", "steps", "size"), [({}, 15, 8), ({"size": 8, "boxes": 2}, 25, 10)]
)
def test_hard_levels_are_larger_and_can_be_won_within_the_step_limit(options, steps, size):
    env = make_env("sokoban", **options)
    assert {(b.index("\n"), b.count("X")) for b in boards(env, "test_hard", 30)} == {(size, 2)}
    hard = lengths(env, "test_hard", 30)
    assert statistics.mean(lengths(env, "test", 30)) < statistics.mean(hard)
    assert max(hard) < env.max_steps == steps


def test_a_level_depends_on_its_id_and_the_seed_alone():
    code = "import comap_jax; print(comap_jax.make_env('sokoban').start('test/300').observation)"
    variables = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-Xutf8", "-c", code], env=variables)
    env, other = make_env("sokoban"), make_env("sokoban", seed=1)
    assert printed.decode().strip() == boards(env, "test", 301)[-1]
    assert not set(boards(env, "test", 10)) & set(boards(other, "test", 10))


def test_the_fingerprint_tells_other_games_apart(tmp_path):
    (tmp_path / "own.txt").write_text("SFG")
    settings = {}, {"seed": 1}, {"size": 5}, {"slippery": True}, {"data_dir": tmp_path}, {}
    prints = [make_env("frozenlake", **options).fingerprint() for options in settings]
    assert len(set(prints)) == len(settings) - 1 and prints[0] == prints[-1]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sokoban", {"size": 5}, "size must be a whole number from 6 to 10, not 5"),
        ("sokoban", {"boxes": True}, "boxes must be a whole number"),
        ("sokoban", {"min_moves": 13}, "max_moves must be a whole number from 13"),
        ("sokoban", {"min_moves": 40, "max_moves": 50}, "Too few levels .* 40 to 50 moves"),
        ("sokoban", {"seed": "one"}, "seed must be an integer"),
        ("sokoban", {"data_dir": "/no/such/folder"}, "/no/such/folder"),
        ("frozenlake", {"slippery": "no"}, "true or false"),
        ("frozenlake", {"boxes": 1}, "Unknown frozenlake option 'boxes'"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(UserError, match=message):
        make_env(name, **options).check("train")


@pytest.mark.parametrize("name", ["sokoban", "frozenlake"])
def test_training_levels_avoid_the_rooms_of_files(name, tmp_path):
    plain = make_env(name)
    taken = [board[::-1] for split in ("train", "tuning") for board in boards(plain, split, 40)]
    (tmp_path / "own.jsonl").write_text("\n".join(json.dumps({"grid": grid}) for grid in taken))
    env = make_env(name, data_dir=tmp_path)
    assert boards(env, "own") == taken
    drawn = boards(env, "train", 200) + boards(env, "tuning", 200)
    assert not set(map(room, drawn)) & set(map(room, taken))
    assert boards(env, "test", 50) == boards(plain, "test", 50)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("own.txt", f"; 0\n{LEVEL}\n\n; 1\n{LEVEL}\n".encode()),
        ("own.TXT", f"{LEVEL} \n\n\n{LEVEL}".replace("\n", "\r\n").encode("utf-8-sig")),
        ("own.txt.gz", gzip.compress(f"{GRID}\n;\n{GRID}".encode())),
        ("own.jsonl.xz", lzma.compress(2 * (json.dumps({"grid": GRID + "\n"}) + "\n\n").encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_are_read_as_users_save_them(file, content, tmp_path):
    (tmp_path / file).write_bytes(content)
    for other in "LICENSE", "._own.txt":
        (tmp_path / other).write_bytes(b"\xff")
    assert boards(make_env("sokoban", data_dir=tmp_path), "own") == [GRID, GRID]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("sokoban", {}, "holds no .jsonl or .txt"),
        ("sokoban", {"a.txt": "; 0\n"}, "a.txt holds no levels"),
        ("sokoban", {"a.txt": f"{LEVEL}\n\n#@$.#\n##"}, "a.txt, line 5: its rows differ"),
        ("sokoban", {"a.txt": "@$.?"}, r"'\?' is none of the symbols"),
        ("sokoban", {"a.txt": "@$.@"}, "2 players"),
        ("sokoban", {"a.txt": "@$$."}, "2 boxes for 1 targets"),
        ("sokoban", {"a.txt": "@ *"}, "over before the first move"),
        ("sokoban", {"a.txt": "@$." + "#" * 30}, "more than 32 rows or columns"),
        ("sokoban", {"a.txt": "@$.\n\n" * 4}, "more than 3 levels"),
        ("sokoban", {"a.txt": "\n" * 200}, "more than 100 characters"),
        ("sokoban", {"a.txt": b"\xff\xfe@"}, "Cannot read .*a.txt"),
        ("sokoban", {"a.txt.xz": lzma.compress(LEVEL.encode())[:-9]}, "Cannot read .*a.txt.xz"),
        ("sokoban", {"a.txt.gz": LEVEL * 2 + "?"}, "a.txt.gz"),
        ("sokoban", {"a.jsonl": '{"seed": 1}'}, "line 1: .*grid"),
        ("sokoban", {"a.jsonl": '{"grid": ""}'}, "0 players"),
        ("sokoban", {"a.jsonl": '{"grid": "PXO"}', "a.txt": LEVEL}, "Two files .* 'a'"),
        ("sokoban", {"test.txt": LEVEL}, "'test' is generated"),
        ("frozenlake", {"a.txt": "SFFH"}, "0 goals"),
        ("frozenlake", {"a.txt": LEVEL}, "'#' is none of the symbols"),
    ],
)
def test_bad_files_are_named(name, contents, message, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LEVELS", 3)
    monkeypatch.setattr(files, "MAX_CHARACTERS", 100)
    for file, content in contents.items():
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=message):
        make_env(name, data_dir=tmp_path)
