import runpy
from pathlib import Path

import pytest

from comap_jax import configs, methods
from comap_jax.config import differences, resolve
from comap_jax.types import Flag, flatten


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("eval.splits", '("valid_unseen",)', ("valid_unseen",)),
        ("eval.splits", "['tuning', 'valid_seen']", ("tuning", "valid_seen")),
        ("eval.splits", "tuning,valid_seen", ("tuning", "valid_seen")),
        ("eval.max_episodes", "None", None),
        ("prompt.thoughts", "true", True),
        ("prompt.thoughts", "False", False),
        ("method.eta", "1", 1.0),
        ("method.eta", "1e-3", 0.001),
        ("model.revision", "2024", "2024"),
        ("env.data_dir", "2024", str(Path("2024").resolve())),
    ],
)
def test_values_as_people_type_them(key, typed, value):
    assert repr(resolve({key: Flag(typed)}).values[key]) == repr(value)


def test_only_keys_that_define_a_run_make_it_another():
    runtime = {"rollout.slots": 1, "eval.max_episodes": 1, "env.data_dir": "elsewhere"}
    assert differences(resolve(), resolve(runtime)) == []
    assert differences(resolve(), resolve({"method.eta": 0})) == [
        "method.eta is 0.5 there and 0.0 here"
    ]


def test_the_keys_of_other_methods_do_not_make_it_another():
    changed = {"rap.depth": 1, "prompting.examples": 1, "wkm.epochs": 1}
    for name, count in ("comap", 0), ("wkm", 1), ("react", 1), ("rap", 2):
        method = {"method.name": name}
        assert len(differences(resolve(method), resolve(method, changed))) == count


@pytest.mark.parametrize("name", configs.shipped())
def test_shipped_configs_are_valid(name):
    config = runpy.run_path(str(configs.shipped()[name]))["get_config"]()
    assert resolve(config).values == dict(flatten(config))


@pytest.mark.parametrize("name", ["comap", "proplay"])
def test_an_embedders_folder_may_move_whatever_the_method(name):
    stored, new = (resolve({"method.name": name, "proplay.embedder": f}) for f in ("/a", "/b"))
    assert differences(stored, new) == []


@pytest.mark.parametrize("name", sorted({*methods.names()} - {"comap"}))
def test_comaps_keys_define_no_other_methods_run(name):
    changed = {"rounds.count": 1, "method.alpha": 0.5, "reflection_init.episodes": 1}
    changed |= {"returns.discount": 0.5, "warm_start.probes": 1}
    assert len(differences(resolve(), resolve(changed))) == len(changed)
    assert not differences(resolve({"method.name": name}), resolve({"method.name": name}, changed))


def test_only_a_split_that_is_merely_watched_plays_fewer_tasks():
    keys = {"eval.watch_episodes": 5, "eval.max_episodes": 9}
    watched = resolve(keys).eval
    reported = resolve(keys | {"eval.splits": ("tuning",)}).eval
    assert [watched.episodes_of("tuning"), watched.episodes_of("valid_seen")] == [5, 9]
    assert reported.episodes_of("tuning") == 9
