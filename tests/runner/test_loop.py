"""Stages, their evaluations and resuming, with a user's own method on a stand-in for a server."""

import contextlib
import gzip
import sys

import msgspec
import pytest

import comap_jax
from comap_jax import load_agent
from comap_jax.evaluation.comparison import plots
from comap_jax.main import main
from tests.runs import lines, outcome, results
from tests.servers import ScriptedChat, failure

METHOD = """
from comap_jax.core import Method


class Thrice(Method):
    @classmethod
    def stages(cls, config):
        return ["first", "second", "third"]

    @classmethod
    def losses(cls, config):
        return {}

    def train(self, stage, params):
        self.collect("rollouts", params, self.harness.training_tasks(4))
        return params


class Peaking(Thrice):
    def evaluate(self, params, split, tasks):
        record, episodes = super().evaluate(params, split, tasks)
        return record | {"success_rate": 0.5 * (self.harness.stage == "second")}, episodes
"""
SETTINGS = {
    "method.name": "thrice:Thrice",
    "model.name": "scripted",
    "model.retries": 0,
    "env.max_steps": 1,
    "eval.splits": "valid_seen",
    "eval.max_episodes": 2,
    "checkpoint.episodes": 2,
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It fails once it has given `replies`."""

    def answer(body):
        return "look" if len(chat.requests) <= chat.replies else failure(500)

    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "thrice.py").write_text(METHOD)
    with ScriptedChat(answer) as chat:
        chat.replies = 1000
        yield chat
    sys.modules.pop("thrice", None)


def flags(server, settings=()):
    values = SETTINGS | {"model.url": server.url} | dict(settings)
    return [f"--config.{key}={value}" for key, value in values.items()]


def train(server, workdir, settings=()):
    return main(["--config=smoke", f"--workdir={workdir}", *flags(server, settings)])


@pytest.mark.parametrize(
    ("settings", "early", "last", "watched"),
    [
        ({}, ["tuning"], ["tuning", "valid_seen"], 3),
        ({"eval.watch": False}, [], ["valid_seen"], 0),
        ({"eval.watch": False, "eval.stages": "every"}, ["valid_seen"], ["valid_seen"], 0),
        ({"eval.splits": "valid_seen,tuning"}, ["tuning"], ["tuning", "valid_seen"], 0),
    ],
)
def test_tuning_is_watched_and_the_reported_splits_wait_for_the_last_stage(
    server, tmp_path, capsys, settings, early, last, watched
):
    assert train(server, "run", settings) == 0
    records = results(tmp_path / "run")["evaluations"]
    expected = {"first": early, "second": early, "third": last}
    assert [(r["stage"], r["split"]) for r in records] == [
        (stage, split) for stage, splits in expected.items() for split in splits
    ]
    assert sum("watched" in record for record in records) == watched
    capsys.readouterr()
    assert main(["--mode=compare", "run"]) == 0
    assert ("tuning" in capsys.readouterr().out) == ("eval.splits" in settings)


def test_a_method_is_unfinished_until_its_last_stage(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plots, "plots", lambda comparison: {})
    spec = {"environments": {"home": "smoke"}, "methods": ["own"], "seeds": [0]}
    spec["settings"] = {"method.name@own": SETTINGS["method.name"]}
    (tmp_path / "mine.py").write_text(f"def get_sweep(): return {spec}")
    sweep = ["--mode=sweep", "--config=mine.py", "--workdir=sweep", *flags(server)]
    run, server.replies = tmp_path / "sweep/home/own/seed_0", 1 + 4 + 2
    assert main(sweep) == 1
    assert results(run)["stages"] == ["first"]
    assert main(["--mode=compare", str(run)]) == 2
    assert "after first" in capsys.readouterr().err

    server.replies = 1000
    assert main(sweep) == 0
    assert "resuming" in capsys.readouterr().out
    assert results(run)["stages"] == ["first", "second", "third"]
    with contextlib.closing(comap_jax.load_agent(run)) as agent:
        agent.reset("A room.")
        assert agent.act() == "look"


def test_a_shard_of_version_1_is_played_again(server, tmp_path):
    """It could list episodes as lost, which would now be missing from their stage."""
    server.replies = 1 + 2
    assert train(server, "broken") == 1
    (path,) = tmp_path.glob("broken/progress/first/training/rollouts.1/*.gz")
    old = {"results": {}, "costs": {}, "seconds": 0.0, "format_version": 1, "lost": [0, 1]}
    path.write_bytes(gzip.compress(msgspec.msgpack.encode(old)))

    server.replies = 1000
    assert train(server, "broken") == train(server, "whole") == 0
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    assert lines(tmp_path / "broken/metrics.jsonl")[0]["env_steps"] == 4


def test_a_stage_with_no_rival_on_tuning_is_not_called_the_best(server, tmp_path):
    keys = {"method.name": "thrice:Peaking", "eval.watch": False, "eval.splits": "tuning"}
    assert train(server, "run", keys) == 0
    assert "best_stage" not in results(tmp_path / "run")


@pytest.mark.parametrize(("best", "stage"), [(True, "second"), (False, "third")])
def test_the_best_stage_on_tuning_is_reported_beside_the_last_and_loaded(
    server, tmp_path, capsys, best, stage
):
    assert train(server, "run", {"method.name": "thrice:Peaking", "eval.best": best}) == 0
    run = results(tmp_path / "run")
    reported = {record["stage"] for record in run["evaluations"] if record["split"] != "tuning"}
    assert (run.get("best_stage", "third"), reported) == (stage, {stage, "third"})
    capsys.readouterr()
    assert load_agent("run")._method.harness.stage == stage
    assert ("Using second, the best stage on tuning." in capsys.readouterr().err) == best
    assert load_agent("run", "first")._method.harness.stage == "first"
