"""Sokoban levels that a model writes, and the mixed levels that it learns to write them from."""

import pytest

from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import Episode, Step
from comap_jax.envs import make_env
from comap_jax.errors import UserError

ENV = make_env("sokoban", varied=True)


def test_varied_levels_mix_four_shapes_and_leave_the_test_splits_as_they_are():
    shapes = [ENV.type_of_task(task).rpartition(", ")[0] for task in ENV.tasks("train")[:4]]
    assert shapes == ["6x6, 1 box", "6x6, 2 boxes", "8x8, 1 box", "8x8, 2 boxes"]
    plain = make_env("sokoban")
    for task in "test/3", "test_hard/3":
        assert ENV.start(task).observation == plain.start(task).observation
    assert ENV.fingerprint() != plain.fingerprint() and "tuning_hard" not in plain.splits


def test_a_described_level_is_admitted_as_itself_and_its_id_needs_no_registry():
    other = make_env("sokoban", varied=True)
    for task in ENV.tasks("train")[:24]:
        written = ENV.admit(f"\n{ENV.describe(task)}\n")
        assert other.start(written).observation == ENV.start(task).observation
        assert other.type_of_task(written) == ENV.type_of_task(task)
        assert demonstrate(other, written, other.max_steps, 0.0).success


@pytest.mark.parametrize("split", ["tuning", "tuning_hard", "test", "test_hard"])
def test_no_held_out_level_is_admitted_however_it_is_turned(split):
    for task in ENV.tasks(split)[:12]:
        rows = ENV.describe(task).split("\n")
        for turned in rows, rows[::-1], list(map("".join, zip(*rows, strict=True))):
            with pytest.raises(ValueError, match="held out"):
                ENV.admit("\n".join(turned))


def test_a_held_out_level_is_not_admitted_as_a_larger_one_between_walls():
    for task in ENV.tasks("test")[:12]:
        in_a_corner = [row + "##" for row in ENV.describe(task).split("\n")] + ["######"] * 2
        for text in ENV.start(task).observation, "\n".join(in_a_corner):
            with pytest.raises(ValueError, match="smaller level"):
                ENV.admit(text)


def test_what_is_no_level_is_refused_with_its_reason():
    def usual(text):
        return text[0] == "_" and "P" in text

    level = next(text for text in map(ENV.describe, ENV.tasks("train")[::4]) if usual(text))
    stuck = level.replace("X", "_").replace("P", "_").replace("_", "X", 1).replace("_", "P", 1)
    for text, reason in [
        ("", "rows"),
        ("_" * 10**6, "rows"),
        (level + "\n____", "rows"),
        (level.replace("P", "_"), "player"),
        (level.replace("P", "|"), "."),
        (level.replace("_", "X", 1), "box"),
        (stuck, "cannot be won"),
    ]:
        with pytest.raises(ValueError, match=reason):
            ENV.admit(text)
    with pytest.raises(UserError, match="is no level"):
        ENV.start("level:PX|O")


@pytest.mark.parametrize(
    ("rows", "failure"),
    [
        ("X___|_P__|__O_|____", "box cornered"),
        ("_X__|_P__|__O_|____", "box stuck"),
        ("____|PX__|__O_|____", "out of steps"),
    ],
)
def test_a_loss_is_named_by_its_last_board(rows, failure):
    board = ENV.start(f"level:{rows}").observation
    assert ENV.diagnose(Episode("train/0", False, 0.0, "", (Step("Up", board),))) == failure
