"""InterCode-SQL against recordings from MySQL, and the limits on an agent's statements."""

import contextlib
import json
import lzma
import re
import sqlite3

import pytest

from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs import make_env
from comap_jax.envs.intercode_sql.game import reward
from comap_jax.errors import UserError
from tests.envs.conformance import Conformance

DUMP = r"""USE `zoo`;
CREATE TABLE `pet` (
  `id` int NOT NULL AUTO_INCREMENT,
  `name` varchar(20) COLLATE utf8mb4_general_ci DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB;
INSERT INTO `pet` VALUES (1,'O\'Hare, (jr)'),(2,NULL),(3,'Rex');
"""
SLOW_CALL = "trim(printf('%.*c', 90000, 'a'), printf('%.*c', 8000, 'b') || 'a')"
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.fixture(scope="module")
def env(shared_data):
    with contextlib.closing(make_env("intercode_sql", data_dir=shared_data / "intercode_sql")) as e:
        yield e


@pytest.fixture
def folder(tmp_path):
    """Its files are saved with a BOM and CRLF."""
    tasks = [{"db": "zoo", "query": "Which names?", "gold": "SELECT name FROM pet"}]
    for name, text in ("ic_spider_dbs.sql", DUMP), ("ic_spider_dev.json", json.dumps(tasks)):
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    return tmp_path


class TestConformance(Conformance):
    pass


def test_gpt4s_verdicts_are_reproduced(env, shared_data):
    lines = lzma.decompress((shared_data / "intercode_sql/gpt4_steps.jsonl.xz").read_bytes())
    agreed = []
    for episode in map(json.loads, lines.splitlines()):  # That protocol scored every turn.
        game, ours = env.start(f"dev/{episode['task']}"), False
        for step in episode["steps"]:
            game.step(step["action"])
            ours |= game.fork().step("submit").success
        agreed.append(ours == any(step["reward"] == 1 for step in episode["steps"]))
    print(f"{sum(agreed)} of {len(agreed)} verdicts agree")
    assert len(agreed) == 1034 and sum(agreed) >= 0.94 * 1034


def test_splits_share_no_database_and_the_expert_wins(env):
    names = [{env._tasks[task].question.db for task in env.tasks(s)} for s in env.splits]
    assert sum(map(len, names)) == len(set().union(*names)) == 20
    assert all(demonstrate(env, task, env.max_steps).success for task in env.tasks("train")[::5])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [("abc", 1), ("cba", -1), ("ab", 0.67), ("a", 1 / 3), ("acb", 0.33), ("", 0)],
)
def test_the_reward_counts_overlap_and_order(rows, expected):
    assert reward([(x,) for x in rows], [("a",), ("b",), ("c",)]) == expected


def test_the_dump_is_read_and_described_as_by_mysql(folder):
    env = make_env("intercode_sql", data_dir=folder)
    game = env.start("dev/0")
    assert game.step("show tables;").observation == "[('pet',)]"
    assert game.step("DESCRIBE pet").observation.startswith("[('id', 'int', 'NO', 'PRI', None, '')")
    assert game.step("SELECT id FROM pet WHERE name = 'REX'").observation == "[(3,)]"
    rows = game.step("SELECT name FROM pet").observation
    assert rows == str([("O'Hare, (jr)",), (None,), ("Rex",)])
    assert env.facts(rows) == {'"O\'Hare, (jr)"', "None", "'Rex'"}
    assert game.step("submit").success


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("DELETE FROM pet", "not authorized"),
        ("CREATE TEMP TABLE pet (name)", "not authorized"),
        ("SELECT 1; DROP TABLE pet", "one statement"),
        ("ATTACH '{}/other.sqlite' AS other", "not authorized"),
        ("VACUUM INTO '{}/other.sqlite'", "authoriz"),
        ("PRAGMA database_list", "not authorized"),
        ("SELECT * FROM pragma_database_list", "authorized|vtable"),
        ("SELECT load_extension('{}/other')", "not authorized|no such function"),
        (COUNTING + "SELECT max(i) FROM n", "more than 0.3 seconds"),
        (
            "SELECT " + "printf('%.*c', 2000000000, 'x'), " * 3 + "1",
            "more than 0.3 seconds|too big",
        ),
        (f"SELECT {', '.join([SLOW_CALL] * 3)}", "more than 0.3 seconds"),
        ("SELECT fts3_tokenizer('simple')", "not authorized|no such function"),
        (COUNTING + "SELECT i FROM n", "over 10,000 rows"),
        (COUNTING + "SELECT zeroblob(90000) FROM n", "characters"),
        ("SELECT zeroblob(1000000000)", "too big"),
    ],
    ids=lambda text: text[:40],
)
def test_statements_are_read_only_and_bounded(folder, statement, reason):
    env = make_env("intercode_sql", data_dir=folder, timeout=0.3 if "seconds" in reason else 60)
    game, before = env.start("dev/0"), set(folder.iterdir())
    seen = game.step(statement.format(folder)).observation
    assert env.is_rejection(seen) and re.search(reason, seen), seen
    assert game.step("SELECT count(*) FROM pet").observation == "[(3,)]"
    assert set(folder.iterdir()) == before
    env.close()


def test_other_rows_give_another_fingerprint(folder):
    before = make_env("intercode_sql", data_dir=folder).fingerprint()
    (folder / "ic_spider_dbs.sql").write_text(DUMP)
    assert make_env("intercode_sql", data_dir=folder).fingerprint() == before
    (folder / "ic_spider_dbs.sql").write_text(DUMP.replace("Rex", "Max"))
    assert make_env("intercode_sql", data_dir=folder).fingerprint() != before


def test_with_spiders_files_all_of_dev_is_test(folder):
    tasks = [
        {"db_id": db, "question": "How many?", "query": "SELECT count(*) FROM t"} for db in "ab"
    ]
    (folder / "train_spider.json").write_text(json.dumps(tasks))
    with pytest.raises(UserError, match=r"a\.sqlite, from https"):
        make_env("intercode_sql", data_dir=folder)
    for name in "ab":
        (home := folder / "database" / name).mkdir(parents=True)
        with contextlib.closing(sqlite3.connect(home / f"{name}.sqlite")) as database:
            database.execute("CREATE TABLE t (x)")
    env = make_env("intercode_sql", data_dir=folder)
    assert list(map(env.tasks, env.splits)) == [["spider/1"], ["spider/0"], ["dev/0"]]
    assert demonstrate(env, "spider/1", env.max_steps).success


def test_missing_data_says_where_to_get_it(tmp_path):
    for options in {}, {"data_dir": tmp_path}:
        with pytest.raises(UserError, match=r"github\.com/princeton-nlp/intercode"):
            make_env("intercode_sql", **options)
