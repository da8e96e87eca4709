"""The method in `examples/`, copied out of the checkout, goes through every mode.

It plays corridors, which a tiny model learns to win in seconds.
"""

import csv
import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import comap_jax
from comap_jax.config import resolve
from comap_jax.core import Harness
from comap_jax.main import main
from comap_jax.model import huggingface
from comap_jax.modes.plan import footprint
from comap_jax.runner import config_files
from comap_jax.training.checkpoints import restore_part
from comap_jax.training.mesh import make_mesh
from tests.runs import lines, outcome, results

pytestmark = pytest.mark.slow

MODULE, NAME = "rejection_sampling", "rejection_sampling:RejectionSampling"
GAME = "--config.env.name=tests.scripted:Corridors"
SHARED = [GAME, "--config.data.episodes=64", "--config.warm_start.policy.epochs=6"]
OWN = {"rounds": 2, "episodes": 8, "epochs": 1, "learning_rate": 0.001}
STAGES = ["warm_start", "round_1", "round_2"]
CONFIG_FILE = f"""
from pathlib import Path

from comap_jax.config import default_config
from comap_jax.configs import smoke


def get_config():
    config = default_config({NAME!r}, str(Path(__file__).parent), base=smoke.get_config())
    config.rejection_sampling.update({OWN!r})
    return config
"""


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The author's folder, with the method and a config file."""
    folder = tmp_path_factory.mktemp("my methods")
    shutil.copy(Path(__file__).parents[2] / "examples" / f"{MODULE}.py", folder)
    (folder / "mine.py").write_text(CONFIG_FILE)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    """A run that was made by flags alone, from the author's folder."""
    own = (f"--config.{MODULE}.{key}={value}" for key, value in OWN.items())
    flags = ["--config=smoke", "--workdir=run", f"--config.method.name={NAME}", *SHARED, *own]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", [*sys.path])
        assert main(flags) == 0
    del sys.modules[MODULE]
    return folder / "run"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Each test begins in another folder, and with the method not imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop(MODULE, None)


def by_file(folder, *more):
    return [f"--config={folder}/mine.py", *SHARED, *more]


def embedding(workdir, stage):
    path = "params/embedding"
    return restore_part(workdir / "checkpoints" / stage, "policy", [path])[path]


def test_it_trains_with_its_own_keys_and_learns_from_its_wins(run):
    found, config = results(run), json.loads((run / "config.json").read_text())["config"]
    assert (found["method"], found["stages"]) == (NAME, STAGES)
    assert config[MODULE] == OWN | {"batch_size": 16}
    assert found["evaluations"][-1]["success_rate"] > 0.5
    played = [row for row in lines(run / "metrics.jsonl") if row["phase"] == "rollouts"]
    assert [row["episodes"] for row in played] == [8, 8]
    assert not np.array_equal(embedding(run, "round_1"), embedding(run, "warm_start"))


def test_a_config_file_gives_the_same_run_even_if_it_is_cut_off(run, folder, tmp_path, monkeypatch):
    fit = Harness.fit

    def dying(harness, *arguments):
        if harness.stage == "round_2":
            raise Killed
        return fit(harness, *arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Harness, "fit", dying)
        main(by_file(folder, "--mode=train", "--workdir=run"))
    assert results(tmp_path / "run")["stages"] == STAGES[:2]
    assert main(["--workdir=run", f"--config.{MODULE}.episodes=9"]) == 2
    assert main(["--workdir=run"]) == 0
    assert outcome(tmp_path / "run") == outcome(run)
    np.testing.assert_array_equal(embedding(tmp_path / "run", "round_2"), embedding(run, "round_2"))


def test_a_round_with_no_won_episode_changes_nothing(run, folder, tmp_path, capsys):
    start = f"--config.init_from={run}/checkpoints/round_1"
    assert main(by_file(folder, f"--workdir={tmp_path}", start, "--config.env.max_steps=2")) == 0
    assert "round_2 has nothing for policy to learn from" in capsys.readouterr().err
    assert results(tmp_path)["stages"] == STAGES[1:]
    np.testing.assert_array_equal(embedding(tmp_path, "round_2"), embedding(run, "round_1"))


def test_a_moved_run_is_evaluated_again_and_reported(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    assert main(["--mode=eval", "--workdir=copy"]) == 0
    *_, first, again = results(copy)["evaluations"]
    assert again == first | {"repeat": 1}
    (copy / "report.html").unlink()
    capsys.readouterr()
    assert main(["--mode=report", "--workdir=copy"]) == 0
    assert NAME in capsys.readouterr().out
    assert NAME in (copy / "report.html").read_text(encoding="utf-8")


def test_it_plays_alone_and_beside_typed_actions(run, monkeypatch, capsys):
    play = ["--mode=play", f"--workdir={run}", "--config.eval.temperature=0"]
    assert main(play) == 0
    alone = capsys.readouterr().out
    assert "cell 3" in alone and "left" not in alone

    monkeypatch.setattr(sys, "stdin", io.StringIO("left\n\n"))
    assert main([*play, "--manual"]) == 0
    assert re.search(r"cell -1.*right.*cell 0", capsys.readouterr().out, re.DOTALL)


def test_its_agent_is_loaded_forked_and_closed(run, monkeypatch):
    closed = []
    monkeypatch.setattr("tests.scripted.Corridors.close", lambda env: closed.append(env))
    agent = comap_jax.load_agent(run, overrides={"eval.temperature": 0.0})
    agent.reset("cell 0")
    assert (agent.stage, agent.draft(), agent.act()) == ("round_2", "right", "right")
    with pytest.raises(comap_jax.UserError, match="has no world model"):
        agent.imagine("right")
    with pytest.raises(comap_jax.UserError, match="does not reflect"):
        agent.reflect("right", "cell 1")

    fork = agent.fork()
    assert fork.observe("cell -1", "left").action == "left"
    fork.close()
    assert (agent.observe("cell 1").action, agent.act(), closed) == ("right", "right", [])
    agent.close()
    assert len(closed) == 1


def test_its_policy_is_exported(run, tmp_path):
    assert main(["--mode=export", f"--workdir={run}", "--output=out"]) == 0
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["policy"]
    origin = json.loads((tmp_path / "out/policy/comap_jax.json").read_text())
    assert (origin["stage"], origin["config"][MODULE]["rounds"]) == ("round_2", 2)
    exported = huggingface.read_params(huggingface.locate("out/policy", None), "float32")
    np.testing.assert_array_equal(exported["embedding"], embedding(run, "round_2"))


def test_a_check_times_its_phases(folder, tmp_path, capsys):
    assert main(by_file(folder, "--mode=check")) == 0
    text = capsys.readouterr().out
    assert "warm_start: policy" in text and "round: rollouts" in text
    assert not list(tmp_path.iterdir())


def test_a_plan_compiles_its_loss(folder, capsys):
    """For CPU devices, since the TPU compiler is an extra."""
    assert main(by_file(folder, "--mode=plan", "--topology=v5e:2x2")) == 2
    assert "fits any chip" in capsys.readouterr().err

    config = resolve(config_files.read_config(f"{folder}/mine.py"))
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 64, "head_dim": 8}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    arch, mesh = huggingface.architecture({"model_type": "qwen3", **sizes, **heads}), make_mesh()
    phases = footprint.measure(config, arch, mesh, mesh.local_devices, 2**30).phases
    assert list(phases) == ["loading", "policy", "handover", "playing"]
    assert phases["policy"].optimizer > 0 and 0 < phases["policy"].step < np.inf


def test_a_sweep_on_its_dataset_compares_it_with_a_built_in_method(folder, tmp_path, capsys):
    assert main(by_file(folder, "--mode=data", "--output=shown")) == 0
    sweep = {"environments": {"corridors": f"{folder}/mine.py"}, "methods": ["own", "sft"]}
    sweep |= {"seeds": [0], "settings": {"method.name@own": NAME, f"{MODULE}.rounds@own": 1}}
    (tmp_path / "sweep.py").write_text(f"def get_sweep():\n    return {sweep!r}\n")
    command = ["--mode=sweep", "--config=sweep.py", "--workdir=sweep", *SHARED]
    command.append("--config.data.demonstrations=shown")
    assert main(command) == 0
    found = results(tmp_path / "sweep/corridors/own/seed_0")
    assert (found["stages"], found["demonstrations"]["trained_on"]) == (STAGES[:2], 64)

    capsys.readouterr()
    assert main(command) == 0
    assert capsys.readouterr().out.count(": finished") == 2
    assert main(["--mode=compare", "sweep", "--output=table"]) == 0
    with (tmp_path / "table/comparison.csv").open(encoding="utf-8") as file:
        assert {row["method"] for row in csv.DictReader(file)} == {NAME, "sft"}


def test_someone_elses_run_is_not_imported_until_its_method_is_named(
    run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "reader"))
    copy = shutil.copytree(run, tmp_path / "copy")
    assert main(["--mode=report", "--workdir=copy"]) == main(["--mode=compare", "copy"]) == 0

    theirs = ["--config=smoke", *SHARED, f"--config.init_from={copy}/checkpoints/warm_start"]
    assert main([*theirs, "--config.method.name=sft", "--workdir=sft"]) == 0
    np.testing.assert_array_equal(*(embedding(w, "warm_start") for w in (tmp_path / "sft", run)))
    assert main([*theirs, "--config.method.name=sft", "--workdir=copy"]) == 2

    with pytest.raises(comap_jax.UserError, match=f"would run {NAME} from"):
        comap_jax.load_agent(copy)
    more = {"export": ["--output=out"], "data": ["--output=out"], "plan": ["--topology=v5e:2x2"]}
    for mode in "train", "eval", "play", "check", "plan", "data", "export":
        capsys.readouterr()
        assert main([f"--mode={mode}", "--workdir=copy", *more.get(mode, ())]) == 2
        refusal = capsys.readouterr().err
        assert f"would run {NAME} from" in refusal
    assert MODULE not in sys.modules

    advice = shlex.split(re.search(r"add once: (.*)", refusal)[1])
    assert main(["--mode=export", "--workdir=copy", "--output=out", *advice]) == 0
    assert main(["--mode=play", "--workdir=copy"]) == 0


def test_a_run_that_has_lost_its_plan_is_not_imported_to_ask_for_one(
    run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "reader"))
    path = shutil.copytree(run, tmp_path / "copy") / "config.json"
    manifest = json.loads(path.read_text())
    del manifest["plan"]
    path.write_text(json.dumps(manifest))
    sft = ["--config=smoke", GAME, "--config.method.name=sft", "--workdir=sft"]
    for command in ["--mode=compare", "copy"], [*sft, "--config.init_from=copy"]:
        assert main(command) == 2
        assert f"would run {NAME} from" in capsys.readouterr().err
    assert MODULE not in sys.modules
