"""Whole runs of the prompting methods, with real weights."""

import shutil

import numpy as np
import pytest

from comap_jax.main import main
from comap_jax.training.checkpoints import restore_part
from tests import prompted
from tests.runs import lines, results

pytestmark = pytest.mark.slow


def run(workdir, name, *settings):
    flags = [f"--config.{setting}" for setting in (f"method.name={name}", *settings)]
    assert main(["--config=smoke", f"--workdir={workdir}", *flags]) == 0
    return results(workdir)


def weights(workdir, stage, role):
    path = "params/embedding"
    return restore_part(workdir / "checkpoints" / stage, role, [path])[path]


def episodes(workdir, stage, name="tuning"):
    return lines(workdir / "episodes" / stage / f"{name}.jsonl")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Returns the workdir of a method's smoke run, which is made when first asked for."""
    folder = tmp_path_factory.mktemp("prompting")

    def workdir(name):
        run(folder / name, name)
        return folder / name

    return workdir


@pytest.mark.parametrize("name", prompted.METHODS)
def test_each_completes_the_smoke_config(name, runs):
    found, imagines = results(runs(name)), name not in ("react", "reflexion", "proplay")
    (record,) = found["evaluations"]
    assert found["stages"] == ["warm_start" if imagines else "prompting"]
    assert (record["episodes"], record["acting_costs"]["expert_queries"]) == (8, 0)
    assert record.get("trials") == (2 if name == "reflexion" else None)
    if imagines:
        before, after = found["held_out"]
        assert after["world_model_nll"] < before["world_model_nll"] - 1
        assert after["policy_nll"] == before["policy_nll"]
    else:
        assert found["costs"]["training"]["trained_tokens"] == 0


def test_a_later_evaluation_has_the_examples(runs, tmp_path):
    workdir = shutil.copytree(runs("react"), tmp_path / "run")
    assert main(["--mode=eval", f"--workdir={workdir}"]) == 0
    assert episodes(workdir, "prompting", "tuning.1") == episodes(workdir, "prompting")


def test_a_shared_warm_start_gives_what_a_methods_own_does(runs, tmp_path):
    found = run(tmp_path, "imagine_and_act", f"init_from={runs('rap')}/checkpoints/warm_start")
    assert episodes(tmp_path, "warm_start") == episodes(runs("imagine_and_act"), "warm_start")
    assert found["costs"]["training"]["trained_tokens"] == 0
    assert found["costs"]["inherited"] == results(runs("rap"))["costs"]["training"]


def test_another_methods_policy_is_prompted(tmp_path, capsys):
    sft, react, itp_i = (tmp_path / name for name in ("sft", "react", "itp_i"))
    greedy = "eval.temperature=0"
    run(sft, "sft", greedy)
    run(react, "react", f"init_from={sft}", "prompting.examples=0", greedy)
    assert episodes(react, "prompting") == episodes(sft, "warm_start")

    found = run(itp_i, "itp_i", f"init_from={sft}", "env.max_steps=2")
    assert found["costs"]["training"]["trained_tokens"] > 0  # It had no world model to lend.
    policies = (weights(workdir, "warm_start", "policy") for workdir in (sft, itp_i))
    np.testing.assert_array_equal(*policies)

    again = ["--config=smoke", "--config.method.name=sft", f"--config.init_from={itp_i}"]
    assert main([*again, f"--workdir={tmp_path / 'again'}"]) == 2
    assert "init_from has method.name = 'itp_i'" in capsys.readouterr().err
