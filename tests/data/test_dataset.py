"""A dataset holds what was written, is never half there, and serves only its own games."""

import contextlib
import errno
import json
import random
import signal
import subprocess
import sys

import pytest

from comap_jax import storage
from comap_jax.data import dataset
from comap_jax.data.demonstrations import demonstrate, expert_demonstrations
from comap_jax.data.episodes import Episode, Step
from comap_jax.envs import make_env
from comap_jax.errors import UserError
from comap_jax.main import main
from comap_jax.runner.inputs import read_demonstrations
from tests.cloud_storage import stand_in
from tests.runs import config_from, files, lines

FEW = "--config.data.episodes=12"


@pytest.fixture(scope="module")
def env():
    return make_env("household")


@pytest.fixture(scope="module")
def episodes(env):
    return [demonstrate(env, f"train/{number}", 8) for number in (2, 0, 1)]


@pytest.fixture
def folder(tmp_path, env, episodes):
    dataset.write(tmp_path / "a {b} [é]", env, {"train": episodes}, "expert")
    return tmp_path / "a {b} [é]"


def read(source, *flags, env=None):
    config = config_from("smoke", [f"--config.data.demonstrations={source}", *flags])
    return read_demonstrations(config, env)


def edit_metadata(folder, **changes):
    path = folder / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_run_reads_what_its_expert_would_have_played(build, env):
    played = expert_demonstrations(config_from("smoke", [FEW]), env)
    assert any(step.random for episode in played for step in episode.steps)
    assert repr(read(build(None, FEW).folder)) == repr(played)


def test_any_episodes_come_back_in_order_across_shards(tmp_path, env, monkeypatch):
    monkeypatch.setattr(dataset, "_EPISODES_IN_A_SHARD", 7)
    rng = random.Random(0)

    def text():
        return "".join(rng.choices("a é\0\n\r\u2028🙂", k=rng.randrange(5)))

    def step():
        return Step(text(), text(), text() or None, rng.choice([True, None]))

    def episode():
        steps = tuple(step() for _ in range(rng.randrange(4)))
        return Episode(text(), rng.random() < 0.5, rng.uniform(-1, 1), text(), steps)

    splits = {"train": [episode() for _ in range(80)], "test": [episode()]}
    dataset.write(tmp_path / "d", env, splits, "random")
    assert {split: dataset.read(tmp_path / "d", split) for split in splits} == splits


def test_plain_tfds_opens_it(folder, episodes):
    builder = dataset._tfds().builder_from_directory(folder)
    assert builder.info.metadata["env"] == "household"
    assert builder.info.metadata["format_version"] == 1
    examples = list(builder.as_data_source("train"))
    assert [example["task_id"] for example in examples] == [b"train/2", b"train/0", b"train/1"]
    assert examples[0]["steps"]["action"][0] == episodes[0].steps[0].action.encode()


def test_it_is_read_from_a_bucket(folder, env, episodes):
    remote = storage.locate(stand_in().new_folder())
    for path in folder.iterdir():
        storage.replace(remote / path.name, path.read_bytes())
    assert read(remote, env=env) == episodes


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2, "episodes": None}, "format version 2, and this release reads 1"),
        ({"env": "webshop"}, "episodes of webshop, but the run plays household"),
        ({"rules": "0"}, "another grammar"),
        ({"episodes": {"train": 4}}, "damaged"),
        ({"episodes": {"tuning": 3}}, "no training episodes.*3 in tuning"),
    ],
)
def test_another_kind_of_dataset_is_refused(folder, env, changes, cause):
    edit_metadata(folder, **changes)
    with pytest.raises(UserError, match=cause):
        read(folder, env=env)


def test_the_same_task_ids_in_other_games_are_refused(folder):
    with pytest.raises(UserError, match="built from other games"):
        read(folder, "--config.env.seed=1")


@pytest.mark.parametrize("name", ["*array_record*", "metadata.json"])
@pytest.mark.parametrize(
    "harm", [lambda p: p.unlink(), lambda p: p.write_bytes(p.read_bytes()[:99])]
)
def test_a_half_copied_dataset_is_refused(folder, env, name, harm):
    harm(next(folder.glob(name)))
    with pytest.raises(UserError, match=r"damaged|a dataset that"):
        read(folder, env=env)


def test_a_module_that_a_dataset_names_is_not_imported(folder, episodes, monkeypatch):
    (folder.parent / "named_by_a_dataset.py").touch()
    monkeypatch.syspath_prepend(folder.parent)
    path = folder / "features.json"
    features = json.loads(path.read_text()) | {"pythonClassName": "named_by_a_dataset.Feature"}
    path.write_text(json.dumps(features))
    assert dataset.read(folder, "train") == episodes
    assert "named_by_a_dataset" not in sys.modules


def test_a_dataset_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr("comap_jax.data.episodes.MAX_BYTES", 100)
    with pytest.raises(UserError, match="expands to more than the limit"):
        dataset.read(folder, "train")


def test_a_full_disk_is_not_the_users_mistake(tmp_path, env, episodes, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storage, "sync", fail)
    with pytest.raises(OSError, match="No space left"):
        dataset.write(tmp_path / "d", env, {"train": episodes}, "expert")
    assert not any(tmp_path.iterdir())


def test_the_experts_unfinished_episodes_are_imitated_and_no_one_elses(build, env, tmp_path):
    played = build(None, FEW, "--config.env.max_steps=2", "--config.data.noise=0")
    assert not any(episode.success for episode in played.episodes())
    assert read(build(played.folder).folder, env=env) == played.episodes()
    (path := tmp_path / "expert").write_text(json.dumps(played.episodes()[0].to_json()))
    with pytest.raises(UserError, match="no step to imitate"):
        read(build(path).folder, env=env)


def test_an_existing_output_is_left_alone(folder, env, episodes, capsys):
    before = files(folder.parent)
    for output in folder, folder / "metadata.json", folder / "metadata.json/below":
        assert main(["--mode=data", "--config=smoke", f"--output={output}"]) == 2
        assert str(output) in capsys.readouterr().err
    with pytest.raises(UserError, match="Cannot write"):  # As if it had appeared during a build.
        dataset.write(folder, env, {"train": episodes[:1]}, "expert")
    assert files(folder.parent) == before


@pytest.mark.slow
def test_a_killed_build_leaves_no_output_and_the_next_one_works(tmp_path, env, episodes):
    script = (
        "import os, pathlib, sys; from comap_jax.main import main\n"
        "pathlib.Path.rename = lambda *_: os.kill(os.getpid(), 9)\n"
        "main(sys.argv[1:])"
    )
    (source := tmp_path / "e.jsonl").write_text(json.dumps(episodes[0].to_json()))
    (output := tmp_path / "d").mkdir()
    flags = ["--mode=data", "--config=smoke", f"--source={source}", f"--output={output}"]
    assert subprocess.run([sys.executable, "-c", script, *flags]).returncode == -signal.SIGKILL
    assert not any(output.iterdir())
    assert main(flags) == 0
    assert read(output, env=env) == episodes[:1]


def test_the_missing_extra_is_named(refuse, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    assert 'pip install -e ".[data]"' in refuse(None)


def test_bad_flags(refuse, tmp_path, capsys):
    assert "needs --source" in refuse(None, "--skip_bad")
    assert "local folder" in refuse(None, "--output=gs://bucket/d")
    with contextlib.chdir(tmp_path):
        assert "new folder inside it" in refuse(None, "--output=.")
    assert main(["--config=smoke", f"--workdir={tmp_path}/run", "--source=x"]) == 2
    assert "takes no --source" in capsys.readouterr().err


@pytest.mark.slow
def test_a_smoke_warm_start_trains_on_a_dataset(build, tmp_path, monkeypatch):
    """It is interrupted once the policy has been trained, and measures no held-out loss."""
    built, seen = build(None, FEW), []

    def interrupt(harness, *_, **__):
        seen.extend(harness.demonstrations)
        raise KeyboardInterrupt

    monkeypatch.setattr("comap_jax.core.harness.Harness.rollout", interrupt)
    monkeypatch.setattr("comap_jax.runner.recorder.RunRecorder._hold_out", lambda *_: None)
    source = f"--config.data.demonstrations={built.folder}"
    assert main(["--config=smoke", f"--workdir={tmp_path}/run", source]) == 128 + signal.SIGINT
    assert seen == built.episodes()
    last = lines(tmp_path / "run/metrics.jsonl")[-1]
    assert (last["stage"], last["phase"]) == ("warm_start", "policy") and last["trained_tokens"]
