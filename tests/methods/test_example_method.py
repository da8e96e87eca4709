"""The method in `examples/`, with a function in place of the model."""

import sys
from pathlib import Path

import pytest

from comap_jax.config import differences, resolve
from tests import trained
from tests.scripted import Corridor, Corridors
from tests.trained import says, taught

NAME = "rejection_sampling:RejectionSampling"


@pytest.fixture(autouse=True)
def in_its_folder(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2] / "examples")
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("rejection_sampling", None)


def walker(winnable):
    """It walks on, where the demonstration goes right. Only `winnable` tasks start near enough."""
    env = Corridors(lambda task: Corridor(1 if task in winnable else -20))
    return trained.method(
        NAME, lambda *_: says("walk"), env=env, rejection_sampling={"episodes": 8}
    )


def test_it_imitates_the_demonstrations_and_then_only_its_own_wins():
    method = walker({"train/2", "train/5"})
    assert method.stages(method.config) == ["warm_start", "round_1", "round_2", "round_3"]
    params = method.train("round_1", method.train("warm_start", {"policy": []}))
    assert params == {"policy": ["policy", "policy"]}

    first, second = method.harness.backend.fits
    assert [y for term, _, y in taught(first.data) if term == "imitation"] == ["right"] * 3
    assert [(term, read.split("else.")[1], y) for term, read, y in taught(second.data)] == [
        ("imitation", "cell 1", "walk"),
        ("imitation", "cell 1walkcell 2", "walk"),
    ] * 2
    assert second.settings is method.config.rejection_sampling
    assert method.harness.backend.players == [{"policy": ["policy"]}]
    assert method.harness.costs.expert_queries == 0


def test_a_round_without_a_win_changes_nothing():
    method = walker(set())
    assert method.train("round_1", {"policy": []}) == {"policy": []}
    assert not method.harness.backend.fits


def test_its_keys_define_only_its_own_runs():
    ours = resolve({"method.name": NAME})
    assert len(differences(ours, resolve(ours, {"rejection_sampling.rounds": 1}))) == 1
    assert differences(ours, resolve(ours, {"rl.rounds": 1, "method.eta": 0})) == []
    assert resolve(ours, {"method.name": "sft"}).values.keys() == resolve().values.keys()
