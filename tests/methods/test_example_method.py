"""The worked example of docs/adding_a_method.md, registered with the page's own entries."""

import re
import sys
import types
from pathlib import Path

import pytest

from comap_jax import config, keys, methods
from tests import trained
from tests.scripted import Corridor, Corridors
from tests.trained import says, taught

ROOT = Path(__file__).parents[2]
NAME = "rejection_sampling"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    """Runs keys.py with the page's entries in its tables. `examples/` stands for the copy."""
    page = (ROOT / "docs/adding_a_method.md").read_text(encoding="utf-8")
    source = Path(keys.__file__).read_text(encoding="utf-8")
    for table, entries in re.findall(r"^([A-Z]+) = \{(.*?),?\s*\}$", page, re.M | re.S):
        source = source.replace(f"\n{table} = {{", f"\n{table} = {{{entries},")
    edited = types.ModuleType("edited")
    exec(source, vars(edited))
    for table in "METHODS", "REFINING", "KEYS", "READERS":
        for key, value in getattr(edited, table).items():
            monkeypatch.setitem(getattr(keys, table), key, value)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(ROOT / "examples")])
    yield
    sys.modules.pop(f"{methods.__name__}.{NAME}", None)
    vars(methods).pop(NAME, None)


def walker(winnable):
    """It walks on, where the demonstration goes right. Only `winnable` tasks start near enough."""
    env = Corridors(lambda task: Corridor(1 if task in winnable else -20))
    return trained.method(NAME, lambda *_: says("walk"), env=env, **{f"{NAME}.episodes": 8})


def test_it_imitates_the_demonstrations_and_then_only_its_own_wins():
    method = walker({"train/2", "train/5"})
    assert method.stages(method.config) == ["warm_start", "round_1", "round_2", "round_3"]
    state = method.train("round_1", method.train("warm_start", {"policy": []}))
    assert state == {"policy": ["policy", "policy"]}

    first, second = method.harness.fits
    assert [y for term, _, y in taught(first.lessons) if term == "imitation"] == ["right"] * 3
    assert [(term, read.split("else.")[1], y) for term, read, y in taught(second.lessons)] == [
        ("imitation", "cell 1", "walk"),
        ("imitation", "cell 1walkcell 2", "walk"),
    ] * 2
    assert second.settings is method.config[NAME]
    assert method.harness.players == [{"policy": ["policy"]}]
    assert method.harness.costs.expert_queries == 0


def test_a_round_without_a_win_changes_nothing():
    method = walker(set())
    assert method.train("round_1", {"policy": []}) == {"policy": []}
    assert not method.harness.fits


def test_its_keys_define_only_its_own_runs():
    for name, count in (NAME, 1), ("sft", 0):
        ours = config.resolve({"method.name": name})
        assert len(config.differences(ours, config.resolve(ours, {f"{NAME}.rounds": 1}))) == count
