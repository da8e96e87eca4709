"""Game files and data folders that are odd or broken."""

import re

import pytest

from comap_jax.envs import make_env
from comap_jax.errors import EnvFault, UserError

OTHER = "valid_seen/pick_and_place_simple-Book-None-SideTable-329/trial_T20190908_050633_745514"


def replacing(key, old, new):
    def edit(fields):
        assert old in fields[key]
        return fields | {key: fields[key].replace(old, new)}

    return edit


def cutting(key, marker):
    return lambda fields: fields | {key: fields[key][: fields[key].rindex(marker)]}


def assert_refused(folder, path, cause):
    env = make_env("alfworld", data_dir=folder)
    message = f"{re.escape(str(path))}: .*{cause}"
    with pytest.raises(UserError, match=message):
        env.check("valid_seen")
    with pytest.raises(EnvFault, match=message):
        env.start(OTHER)


def test_one_broken_game_stays_in_its_split_and_spares_the_others(copy_game, small_game, tmp_path):
    broken = copy_game().parents[2] / "a/trial/game.tw-pddl"
    broken.parent.mkdir(parents=True)
    broken.write_text("{")
    env = make_env("alfworld", data_dir=tmp_path)
    env.check("valid_unseen")
    assert env.tasks("valid_unseen") == ["valid_unseen/a/trial", small_game]
    assert list(map(env.type_of_task, env.tasks("valid_unseen"))) == [None, "light"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not valid JSON"),
        (lambda data: data[: len(data) // 2], "not valid JSON"),
        (lambda data: b"\xff" + data, "utf-8"),
        (lambda data: b"[1, 2]", "pddl_domain"),
        (lambda data: data.replace(b'"grammar"', b'"grammer"', 1), "key 'grammar'"),
    ],
)
def test_a_damaged_file_is_named(copy_game, tmp_path, damage, cause):
    copy_game()
    path = copy_game(OTHER)
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(tmp_path, path, cause)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda fields: fields | {"pddl_problem": None}, "key 'pddl_problem'"),
        (lambda fields: fields | {"pddl_problem": ""}, "no initial state"),
        (lambda fields: fields | {"pddl_domain": ""}, "not a PDDL domain"),
        (cutting("pddl_problem", "(:goal"), "no goal"),
        (cutting("pddl_problem", "(objectType"), "cut short"),
        (cutting("pddl_domain", "(:action"), "cut short"),
        (cutting("grammar", "action look"), "grammar for 'look'"),
        (replacing("pddl_problem", "(inReceptacle ?o ?r)", "(isHot ?o)"), "none of the six"),
        (replacing("pddl_problem", "(exists (?o", "(forall (?o"), "none of the six"),
        (replacing("pddl_problem", "(:init", "(:init (holdsAny agent1)"), "holdsany agent1"),
        (replacing("pddl_problem", "(:init", "(:init (inReceptacle x y)"), "describe 'x'"),
        (replacing("pddl_problem", "(:init", "(:init (atLocation a l)"), "one agent"),
        (replacing("pddl_problem", "(:init", "(:init ("), "unbalanced"),
        (replacing("pddl_domain", "?l - location, ?r", "?l - location ?r"), "'examineobject'"),
        (replacing("pddl_domain", "(not (isCool ?o))", ""), "'heatobject'"),
        (replacing("pddl_domain", "(:action look", "(:action peek"), "'peek'"),
        (replacing("pddl_domain", "(:functions", "(:derived"), ":derived"),
        (replacing("grammar", '"task"', '"job"'), "no task"),
        (replacing("grammar", "open {r}", "unlock {r}"), "'OpenObject'"),
        (replacing("grammar", "You close the {r.name}", "You close {r.id}"), "r.id"),
        (replacing("grammar", "holdsany(a:agent)", "checked(a:agent)"), "inventory.feedback"),
        (replacing("grammar", '"intro": [', '"intro": '), "malformed"),
    ],
)
def test_a_game_that_would_be_misplayed_is_refused(copy_game, tmp_path, edit, cause):
    copy_game()
    assert_refused(tmp_path, copy_game(OTHER, edit), cause)


def test_layout_does_not_change_a_game(alfworld, copy_game, small_game, tmp_path, wander):
    def restyle(fields):
        for key in ("pddl_domain", "pddl_problem"):
            fields[key] = fields[key].replace("(and\n", "( AND ; a remark (\n")
        fields["grammar"] = "# A remark.\n" + fields["grammar"].replace(" & ", "  &  ")
        return {
            key: value.replace("\n", "\r\n") if isinstance(value, str) else value
            for key, value in fields.items()
        }

    path = copy_game(edit=restyle)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    game = make_env("alfworld", data_dir=tmp_path).start(small_game)
    original = alfworld.start(small_game)
    assert game.observation == original.observation
    assert wander(game, 100) == wander(original, 100)


def test_replies_come_from_the_game_s_grammar(copy_game, small_game, tmp_path):
    copy_game(edit=replacing("grammar", "You are not carrying anything.", "Nichts."))
    game = make_env("alfworld", data_dir=tmp_path).start(small_game)
    assert game.step("inventory").observation == "Nichts."


def test_unsolvable_games_are_left_out(copy_game, tmp_path):
    copy_game()
    copy_game(OTHER, lambda fields: fields | {"solvable": False})
    env = make_env("alfworld", data_dir=tmp_path)
    assert env.tasks("valid_seen") == []
    with pytest.raises(UserError, match="no games for the split 'valid_seen'"):
        env.check("valid_seen")
    with pytest.raises(UserError, match="not marked solvable"):
        env.start(OTHER)


def test_mixed_grammars_are_refused(copy_game, regenerate, tmp_path):
    copy_game()
    copy_game(OTHER, regenerate)
    with pytest.raises(UserError, match=f"{OTHER}.* one release"):
        make_env("alfworld", data_dir=tmp_path).check("valid_seen")


def test_a_folder_without_games_is_named(tmp_path):
    with pytest.raises(UserError, match="is not an ALFWorld data folder"):
        make_env("alfworld", data_dir=tmp_path)
    (tmp_path / "json_2.1.1").mkdir()
    with pytest.raises(UserError, match="holds no games"):
        make_env("alfworld", data_dir=tmp_path)
