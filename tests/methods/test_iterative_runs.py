"""Whole runs of GRPO, ETO and their heirs. They are in one file so as to share compiled steps."""

import functools
import itertools

import numpy as np
import pytest

from comap_jax.core.harness import Harness
from comap_jax.main import main
from comap_jax.training.checkpoints import restore_part
from tests.runs import lines, outcome, results

pytestmark = pytest.mark.slow


class Killed(BaseException):
    pass


def flags(name, workdir, start=None):
    settings = [f"method.name={name}", "rl.iterations=2", "env.max_steps=6", f"init_from={start}"]
    settings.append("rl.invalid_cost=0.1")  # So small a model never wins: this gives it advantages.
    return ["--config=smoke", f"--workdir={workdir}", *(f"--config.{s}" for s in settings)]


def embedding(workdir, stage, role):
    path = "params/embedding"
    return restore_part(workdir / "checkpoints" / stage, role, [path])[path]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """ETO trains the warm start, which has a policy alone. The others go on from it."""

    @functools.cache
    def workdir(name):
        path = tmp_path_factory.mktemp("runs") / name
        start = None if name == "eto" else workdir("eto") / "checkpoints/warm_start"
        assert main(flags(name, path, start)) == 0
        return path

    return workdir


@pytest.mark.parametrize("name", ["eto", "failure_agent", "grpo", "gigpo", "role_agent"])
def test_it_completes_smoke_from_one_warm_start(run, name):
    found = results(run(name))
    assert found["stages"] == ["warm_start", "round_1", "round_2"]
    assert found["evaluations"][0] == results(run("eto"))["evaluations"][0]
    assert found["costs"]["training"]["trained_tokens"] > 0
    if name != "eto":
        assert found["costs"]["training"]["expert_queries"] == 0


def test_the_reference_stays_and_the_first_update_has_not_drifted(run):
    start = embedding(run("eto"), "warm_start", "policy")
    assert not np.array_equal(embedding(run("gigpo"), "round_2", "policy"), start)
    np.testing.assert_array_equal(embedding(run("gigpo"), "round_2", "reference"), start)
    first = next(row for row in lines(run("gigpo") / "metrics.jsonl") if "drift" in row)
    assert first["drift"] < 1e-4 and abs(first["kl"]) < 1e-6 and first["surrogate"] > 0


def test_dpo_starts_each_round_level_with_its_reference(run):
    rows = [row for row in lines(run("eto") / "metrics.jsonl") if "preference" in row]
    assert [row["preference"] for row in rows if row["step"] == 1] == pytest.approx([np.log(2)] * 2)


@pytest.mark.parametrize("name", ["role_agent", "failure_agent"])
def test_a_run_that_is_cut_off_within_a_round_ends_as_an_unbroken_one(
    run, name, tmp_path, monkeypatch
):
    command = flags(name, tmp_path, run("eto") / "checkpoints/warm_start")
    fit, calls = Harness.fit, itertools.count()

    def dying(harness, *args, **kwargs):
        if harness.stage == "round_2" and next(calls) == 1:
            raise Killed
        return fit(harness, *args, **kwargs)

    monkeypatch.setattr(Harness, "fit", dying)
    with pytest.raises(Killed):
        main(command)
    assert main(command) == 0
    assert outcome(tmp_path) == outcome(run(name))
    weights = (embedding(workdir, "round_2", "policy") for workdir in (tmp_path, run(name)))
    np.testing.assert_array_equal(*weights)
