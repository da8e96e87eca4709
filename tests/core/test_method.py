"""What a method takes from the run that `init_from` names."""

import pytest

from comap_jax.config import resolve
from comap_jax.errors import UserError
from comap_jax.runner import stored
from comap_jax.types import nest
from comap_jax.workdir import Workdir


@pytest.fixture
def start(tmp_path):
    def start(ours, theirs, stage, their_settings=()):
        source = resolve({"method.name": theirs}, dict(their_settings))
        Workdir(tmp_path).write_manifest({"config": nest(source.values)})
        Workdir(tmp_path).write_results({"stages": [stage]})
        return stored.origin(resolve({"method.name": ours, "init_from": str(tmp_path)})).start

    return start


@pytest.mark.parametrize(
    ("ours", "theirs", "stage", "roles", "counts_as_finished"),
    [
        ("grpo", "sft", "warm_start", {"policy": "policy", "reference": "policy"}, True),
        ("grpo", "grpo", "round_1", {"policy": "policy", "reference": "reference"}, True),
        ("rap", "eto", "round_1", {"policy": "policy"}, False),
        ("rap", "itp_r", "warm_up", {"policy": "policy", "world_model": "world_model"}, False),
    ],
)
def test_the_roles_that_are_inherited(start, ours, theirs, stage, roles, counts_as_finished):
    assert start(ours, theirs, stage) == (stage, roles, counts_as_finished)


@pytest.mark.parametrize(
    ("ours", "theirs", "stage", "settings", "cause"),
    [
        ("grpo", "eto", "round_1", {}, "method.name = 'eto', not 'grpo'"),
        ("sft", "rap", "warm_start", {}, "method.name = 'rap', not 'sft'"),
        ("react", "react", "prompting", {"model.url": "http://127.0.0.1:1/v1"}, "no weights"),
        ("eto", "eto", "round_9", {"dpo.rounds": 9}, r"round_9, but dpo\.rounds is 3"),
        ("role_agent", "role_agent", "round_9", {"rl.rounds": 9}, r"round_9, but rl\.rounds is 5"),
        ("iwm", "sft", "warm_start", {}, "stages are world_modelling, imitation"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(start, ours, theirs, stage, settings, cause):
    with pytest.raises(UserError, match=cause):
        start(ours, theirs, stage, settings)
