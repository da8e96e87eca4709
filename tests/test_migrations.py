"""A config of an earlier version keeps the meaning that it had."""

import json

import pytest

from comap_jax.config import resolve
from comap_jax.errors import UserError
from comap_jax.runner import stored
from comap_jax.workdir import Workdir
from tests.runs import files, manifest
from tests.stored_runs import store, to_version_1

SHOP = {"env.name": "webshop"}


@pytest.mark.parametrize(
    ("env", "scheme"),
    [
        (SHOP, "upstream"),
        ({"env.name": "agentgym", "env.game": "webshop"}, "upstream"),
        ({"env.name": "agentgym", "env.game": "scienceworld"}, "upstream"),
        ({"env.name": "scienceworld", "env.scheme": "eto"}, "eto"),
        ({"env.name": "toolbench"}, "upstream"),
        ({"env.name": "scienceworld"}, None),
    ],
)
def test_version_1_has_the_splits_and_evaluations_of_its_day(tmp_path, env, scheme):
    workdir = Workdir(store(tmp_path, settings=env))
    today = stored.stored_config(workdir, {})
    assert (today.env.scheme, today.eval.watch) == (env.get("env.scheme"), True)

    before = files(to_version_1(tmp_path))
    then = stored.stored_config(workdir, {})
    assert (then.env.scheme, then.eval.watch) == (scheme, False)
    assert stored.is_finished(workdir) and files(tmp_path) == before


def test_a_shop_of_version_1_does_not_resume_on_the_new_splits(tmp_path):
    workdir = Workdir(to_version_1(store(tmp_path, settings=SHOP)))
    config = resolve(SHOP, {"method.name": "sft"})
    with pytest.raises(UserError, match=r"env\.scheme is 'upstream' there and None here"):
        stored.check_usable(workdir, config)
    stored.check_usable(workdir, resolve(config, {"env.scheme": "upstream"}))


def test_a_later_version_is_refused(tmp_path):
    store(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(manifest(tmp_path) | {"config_version": 3}))
    with pytest.raises(UserError, match="config version 3"):
        Workdir(tmp_path).read_config()
