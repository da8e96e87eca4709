"""The launchers give the hosts what a config needs, or refuse it before anything is paid for."""

import importlib.metadata
import os
import shlex
import sys
from pathlib import Path

import pytest

from comap_jax.launching import files
from comap_jax.launching.__main__ import main
from comap_jax.workdir import Workdir
from tests.launch.stage import ROOT
from tests.launch.test_options import NEEDED
from tests.runs import config_from
from tests.stored_runs import manifest_of

REAL = f"--python={sys.executable}"
SCIENCE = ["--config=scienceworld_cpu", "--workdir=gs://bucket/a"]


@pytest.fixture
def shop(tmp_path):
    folder = tmp_path / "it's a $shop"
    folder.mkdir()
    for name in "items_shuffle_1000.json", "items_ins_v2_1000.json":
        (folder / name).write_text("[]")
    return folder


@pytest.fixture
def ask(capsys, monkeypatch, tmp_path):
    """Returns the lists that a launcher gets, or the refusal. The checkout is `tmp_path`."""

    def ask(hosts, *keys, run=("--config=smoke", "--workdir=gs://bucket/a")):
        status = main([hosts, str(tmp_path), *run, *(f"--config.{key}" for key in keys)])
        out, error = capsys.readouterr()
        if status:
            assert status == 2
            return error
        pairs = (line.split("=", 1) for line in out.splitlines())
        return {name: shlex.split(words[1:-1]) for name, words in pairs if words != "()"}

    monkeypatch.chdir(tmp_path)
    for name in "configs/mine.py", "configs/shown.jsonl", "shown.jsonl", "maze.py", "run/a":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    return ask


@pytest.mark.parametrize(
    ("keys", "extras"),
    [
        ([], None),
        (["env.name=alfworld"], None),
        (["env.name=alfworld", "env.engine=official"], ["alfworld"]),
        (["env.name=agentgym", "env.game=webshop"], ["webshop"]),
        (["env.name=toolbench", "env.judge_url=http://judge.test/v1"], None),
        (["method.name=proplay", "proplay.embedder=some/model"], ["proplay"]),
        (["data.demonstrations=run"], ["data"]),
        (["method.name=grpo", "data.demonstrations=none", "trackers=wandb"], ["wandb"]),
        (["method.name=react", "model.url=http://model.test/v1"], None),
    ],
)
def test_the_extras_follow_the_config(ask, keys, extras):
    assert ask("image", *keys).get("extras") == extras
    assert set(extras or ()) <= set(
        importlib.metadata.metadata("comap_jax").get_all("Provides-Extra")
    )


@pytest.mark.parametrize(
    ("hosts", "keys", "said"),
    [
        ("tpu", ["sed=1"], "Did you mean 'seed'"),
        ("tpu", ["env.name=webshop"], "Name their folder in env.data_dir"),
        ("tpu", ["env.name=webshop", "env.data_dir=run"], "holds no items_shuffle"),
        ("tpu", ["data.demonstrations=absent"], "does not exist"),
        ("tpu", ["init_from=run"], "Copy it to a bucket"),
        ("tpu", ["env.name=maze:Maze"], "will not find the module maze"),
        ("tpu", ["env.name=agentgym", "env.url=http://localhost:1"], "names this machine"),
        ("gke", ["data.demonstrations=shown.jsonl"], "will not find data.demonstrations"),
        ("gke", ["model.name=/models/mine"], "does not exist"),
        ("mounted", ["data.demonstrations=shown.jsonl"], "will not find"),
        ("here", ["env.name=toolbench", "env.data_dir=run"], "holds no"),
    ],
)
def test_what_the_hosts_would_lack_is_refused(ask, hosts, keys, said):
    assert said in ask(hosts, *keys)


def test_files_in_configs_and_on_mounted_storage_need_no_sending(ask):
    needs = ask("gke", "env.name=configs.mine:Mine", "data.demonstrations=configs/shown.jsonl")
    overrides = ["--config.env.code_dir=.", "--config.data.demonstrations=configs/shown.jsonl"]
    assert needs == {"overrides": overrides}
    assert ask("mounted", "env.name=alfworld", "env.data_dir=/mounted/games") == {}


def test_too_much_to_send_is_refused(ask):
    os.truncate("shown.jsonl", files.MAX_GIB * 2**30 + 1)
    assert "20 GiB" in ask("tpu", "data.demonstrations=shown.jsonl")


def test_a_missing_extra_is_named(ask, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: ['absent>=1; extra == "data"'])
    assert "needs the data extra" in ask("here", "data.demonstrations=run")


def test_a_resume_reads_the_stored_config_and_names_its_server_to_the_hosts(ask):
    keys = "env.name=agentgym", "env.game=webshop", "env.url=http://gym.test"
    config = config_from("smoke", [f"--config.{key}" for key in keys])
    Workdir("run").write_manifest(manifest_of(config))
    assert ask("tpu", keys[2], run=["--workdir=run"]) == {
        "extras": ["webshop"],
        "overrides": [f"--config.{keys[2]}"],
    }


@pytest.mark.slow
def test_a_slice_gets_java(stage):
    assert stage.launch("tpu.sh", *NEEDED["tpu.sh"], REAL, "--poll=0.1", run=SCIENCE)[0] == 0
    assert len(stage.calls("apt-get", "install", "default-jre-headless", log="installs")) == 2
    assert len(stage.calls("uv", ".[tpu,gcs,scienceworld]", log="installs")) == 2


@pytest.mark.slow
def test_a_slice_gets_the_catalogue_and_its_tagger(stage, shop):
    run = ["--config=webshop_cpu", "--workdir=gs://bucket/a", f"--config.env.data_dir={shop}"]
    assert stage.launch("tpu.sh", *NEEDED["tpu.sh"], REAL, "--poll=0.1", run=run)[0] == 0
    assert stage.calls("uv", ".[tpu,gcs,webshop,webshop-tagger]", log="installs")
    assert stage.calls("spacy", "download", "en_core_web_sm", log="installs")
    sent = stage.hosts()[1]["argv"][-1].removeprefix("--config.env.data_dir=")
    (folder,) = (home / sent for home in stage.folder.glob("cloud/*/1/comap"))
    assert not folder.is_symlink() and sorted(os.listdir(folder)) == sorted(os.listdir(shop))
    assert len(os.listdir(shop)) == 2


@pytest.mark.slow
def test_an_image_is_built_with_java_or_checked_for_it(stage):
    assert stage.launch("gke.sh", *NEEDED["gke.sh"], REAL, run=SCIENCE)[0] == 0
    (build,) = stage.calls(
        "--build-arg=EXTRAS=gcs,scienceworld", "--build-arg=PACKAGES=default-jre-headless"
    )
    given = [word.split("=")[1] for word in build if word.startswith("--build-arg")]
    assert all(f"ARG {name}=" in (ROOT / "launch/Dockerfile").read_text() for name in given)

    stage.write("fail-docker")
    options = *NEEDED["gke.sh"][:-1], "--docker-image=i", REAL
    assert stage.launch("gke.sh", *options, run=SCIENCE)[0] == 2
    assert stage.calls()[-1][-2:] == ["installed", "scienceworld"]
    assert len(stage.calls("xpk")) == 1


@pytest.mark.parametrize(
    ("script", "config", "said"),
    [("tpu.sh", "webshop_cpu", "env.data_dir"), ("slurm.sh", "scienceworld_cpu", "needs Java")],
)
def test_a_refusal_comes_before_any_request(stage, script, config, said):
    run = [f"--config={config}", "--workdir=gs://bucket/a"]
    status, output = stage.launch(script, *NEEDED[script], REAL, run=run)
    assert (status, stage.calls()) == (2, [])
    assert said in output
