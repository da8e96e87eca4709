import collections
import itertools
import json
import random

import pytest

from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs import make_env
from comap_jax.envs.webshop import splits
from comap_jax.errors import UserError
from tests.envs.webshop.shops import golden, record, request, write_shop


def products(env, split):
    return collections.Counter(env.goals.rows()[list(map(int, env.tasks(split)))].tolist())


def assert_disjoint(parts):
    for first, second in itertools.combinations(map(set, parts), 2):
        assert first and second and not first & second


def test_by_default_no_two_splits_share_a_product_or_a_request(env, webshop_data):
    goals = golden(webshop_data, "goals_synthetic")
    texts = [goal["instruction_text"].partition(", and price lower")[0] for goal in goals]
    for trait in texts, [goal["asin"] for goal in goals]:
        assert_disjoint([trait[int(task)] for task in env.tasks(split)] for split in env.splits)
    assert [len(env.tasks(split)) for split in env.splits] == [5471, 132, 149, 145]


def test_a_large_catalogue_holds_out_no_more_goals_than_upstream_does():
    asins = list(map(str, range(20_000)))
    assert list(map(len, splits.disjoint(asins, asins).values())) == [14_000, 500, 1000, 500]


def test_human_goals_are_split_by_product_and_request(tmp_path):
    human = {f"B{n:09}": [request(f"mug {n}"), request("Any mug.")] for n in range(20)}
    env = make_env(
        "webshop", data_dir=write_shop(tmp_path, [*map(record, range(20))], human), goals="human"
    )
    assert_disjoint(products(env, split) for split in env.splits)
    assert [len(env.tasks(split)) for split in env.splits] == [28, 2, 2, 2]


def test_upstreams_ranges(webshop_data):
    env = make_env("webshop", data_dir=webshop_data, scheme="upstream")
    assert env.tasks("test") == list(map(str, range(500)))
    assert env.tasks("dev") == list(map(str, range(500, 1500)))
    assert env.tasks("tuning") + env.tasks("train") == list(map(str, range(1500, 6910)))


def test_splits_by_product_share_none_whatever_the_seeds(webshop_data):
    one, other = (
        make_env("webshop", data_dir=webshop_data, scheme="products", seed=seed) for seed in (0, 1)
    )
    assert_disjoint(products(env, s) for env, s in zip([one, other] * 2, one.splits, strict=True))
    assert all(one.tasks(split) == other.tasks(split) for split in one.splits)
    assert [len(products(one, split)) for split in one.splits] == [292, 41, 41, 41]
    assert max(products(one, "test").values()) == 8
    assert one.goals.prices != other.goals.prices


def test_thinning_keeps_every_product_and_touches_only_train(env, webshop_data):
    thin = make_env("webshop", data_dir=webshop_data, goals_per_product=3)
    assert products(thin, "train") == {row: min(n, 3) for row, n in products(env, "train").items()}
    assert thin.tasks("test") == env.tasks("test")


def test_goals_neither_read_nor_change_the_global_generator(env, webshop_data):
    random.seed(7)
    state, again = random.getstate(), make_env("webshop", data_dir=webshop_data)
    assert random.getstate() == state
    assert [again.goals[i] for i in range(100)] == [env.goals[i] for i in range(100)]


def test_too_few_goals_are_counted_in_the_error(shops, webshop_data):
    with pytest.raises(UserError, match="gives 13 goals"):
        shops["human"].start("13")
    with pytest.raises(UserError, match="gives 13"):
        make_env("webshop", data_dir=webshop_data, goals="human", scheme="upstream").tasks("test")


@pytest.mark.parametrize("task", ["-1", "1.0", "01", " 1", "\u0661", "9" * 5000])
def test_a_task_has_one_spelling(env, task):
    with pytest.raises(UserError, match="Unknown WebShop task"):
        env.start(task)


def test_figures(webshop_data, tmp_path):
    env = make_env("webshop", data_dir=webshop_data, scheme="upstream")
    episodes = [demonstrate(env, "0", 15), demonstrate(env, "1", 2)]
    assert env.figures(episodes, tmp_path) == {
        "score": 50.0,
        "purchase_rate": 0.5,
        "trained_product_rate": 1.0,
    }


def test_etos_lists_are_kept_apart_and_their_overlap_is_reported(webshop_data, tmp_path):
    lists = json.loads((webshop_data / "eto_split_indices.json").read_text())
    write_shop(tmp_path, [record(0)], {"B000000000": [request()] * 12_087})
    for name, content in lists.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    env = make_env("webshop", data_dir=tmp_path, goals="human", scheme="eto")

    assert_disjoint(map(env.tasks, env.splits))
    assert set(map(int, env.tasks("test"))) == set(lists["test_indices"])
    assert len(env.tasks("train") + env.tasks("tuning")) == 1823 - 21
    episodes = [demonstrate(env, task, 1) for task in env.tasks("test")]
    assert env.figures(episodes, tmp_path)["eto_overlap"] == 21


def test_etos_lists_are_refused_for_other_goals(webshop_data):
    with pytest.raises(UserError, match=r"12,087 human goals.* 6,910"):
        make_env("webshop", data_dir=webshop_data, scheme="eto").tasks("test")
