"""A workdir holds the same on a disk and in a bucket."""

import itertools
import json
import time

import pytest

from comap_jax import storage
from comap_jax.config import resolve
from comap_jax.data.episodes import Episode, Step
from comap_jax.errors import UserError
from comap_jax.main import main
from comap_jax.runner import inputs
from comap_jax.runner.stored import origin
from comap_jax.storage import folders, log
from comap_jax.workdir import Workdir
from tests.cloud_storage import name_of, stand_in
from tests.stored_runs import store

ETO = {"method.name": "eto"}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(log, "PAUSE_SECONDS", 0.1)


@pytest.fixture(params=["disk", "bucket"])
def workdir(request, tmp_path):
    return Workdir(tmp_path / "run" if request.param == "disk" else stand_in().new_folder())


@pytest.fixture
def remote():
    return Workdir(stand_in().new_folder())


def stored_steps(workdir):
    return [row["step"] for row in Workdir(workdir.path).read_metrics()]


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_rows_are_stored_with_the_results_and_at_an_interrupt(workdir):
    with pytest.raises(KeyboardInterrupt), workdir.lock():
        workdir.log({"stage": "a", "step": 0})
        workdir.write_results({"stages": ["a"]})
        assert stored_steps(workdir) == [0]
        workdir.log({"stage": "b", "step": 1})
        assert len(workdir.read_metrics()) == 2
        raise KeyboardInterrupt
    assert stored_steps(workdir) == [0, 1]


def test_a_resumed_run_logs_nothing_twice(workdir):
    rows = [{"stage": "a", "step": 0}, {"stage": "b", "step": 1}]
    text = "".join(json.dumps({"format_version": 1, **row}) + "\n" for row in rows)
    storage.replace(workdir.path / "metrics.jsonl", f'{text}{{"cut sh'.encode())
    workdir.write_results({"stages": ["a"]})
    with workdir.lock():
        workdir.forget_unfinished()
        workdir.log(rows[1])
    assert (workdir.path / "metrics.jsonl").read_text() == text


def test_rows_add_to_those_of_other_processes(workdir):
    for step, writer in enumerate([workdir, Workdir(workdir.path), workdir]):
        with writer.lock():
            writer.log({"step": step})
    assert stored_steps(workdir) == [0, 1, 2]


def test_rows_reach_the_bucket_during_a_run_with_pauses_between_uploads(remote, monkeypatch):
    monkeypatch.setattr(log, "UPLOAD_SECONDS", 0.01)
    with remote.lock():
        for step in range(100):
            remote.log({"step": step})
            time.sleep(0.003)
        assert eventually(lambda: stored_steps(remote) == list(range(100)))
    name = name_of(remote.path / "metrics.jsonl")
    times = [when for written, when in stand_in().writes if written == name]
    assert min(b - a for a, b in itertools.pairwise(times)) >= log.PAUSE_SECONDS


def test_a_stage_is_not_finished_without_its_rows(remote):
    with remote.lock():
        remote.log({"step": 0})
        stand_in().refused.add(name := name_of(remote.path / "metrics.jsonl"))
        with pytest.raises(OSError, match=r"metrics\.jsonl"):
            remote.write_results({"stages": ["a"]})
        stand_in().refused.remove(name)
    assert (remote.finished_stages(), stored_steps(remote)) == ([], [0])


def test_events_replace_those_of_an_earlier_try(workdir, monkeypatch):
    monkeypatch.setattr(folders, "UPLOAD_SECONDS", 0.01)
    for tracker in "tensorboard", "wandb":
        storage.replace(workdir.tracked(tracker) / "old", b"old")
    stored = workdir.tracked("tensorboard") / "new"
    with pytest.raises(KeyboardInterrupt), workdir.tracker_folder("tensorboard") as folder:
        assert not list(folder.iterdir())
        (folder / "new").write_bytes(b"one")
        assert eventually(lambda: stored.exists() and storage.read(stored) == b"one")
        with (folder / "new").open("ab") as file:
            file.write(b" two")
        raise KeyboardInterrupt
    assert list(workdir.tracked("tensorboard").iterdir()) == [stored]
    assert stored.read_bytes() == b"one two"
    assert (workdir.tracked("wandb") / "old").exists()


def test_the_tokenizer_comes_back(workdir):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "é": 1}, unk_token="?"))
    templates = {"default": "{{ messages }}", "other": "{{ tools }}"}  # The second has a folder.
    workdir.save_tokenizer(
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=templates)
    )
    with Workdir(workdir.path).tokenizer_folder() as folder:
        loaded = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    assert (loaded.encode("é"), loaded.chat_template) == ([1], templates)


def test_progress_that_is_not_a_runs_is_left_alone(workdir):
    storage.replace(workdir.progress / "notes.txt", b"mine")
    with pytest.raises(UserError, match="overwrite its progress"):
        workdir.check_empty()


@pytest.mark.parametrize(
    ("suffix", "stage"), [("/", "round_1"), ("/checkpoints/warm_start", "warm_start")]
)
def test_init_from(workdir, suffix, stage):
    store(workdir.path, settings=ETO, stages=["warm_start", "round_1"])
    found = origin(resolve(ETO, {"init_from": f"{workdir.path}{suffix}"}))
    assert (found.workdir.path, found.start.stage) == (workdir.path, stage)


def test_episodes_serve_as_demonstrations(workdir):
    episodes = [Episode("t", True, 1.0, "a room\u2028é", (Step("look", "a desk\r\n"),))] * 2
    workdir.write_lines(path := workdir.episodes("a", "tuning"), map(Episode.to_json, episodes))
    config = resolve({"data.demonstrations": str(path), "data.unlisted": True})
    assert inputs.read_demonstrations(config) == episodes


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--workdir=gs://missing/a", "Cannot write to gs://missing/a: No such bucket"),
        ("--workdir=gs://forbidden/a", "Forbidden"),
        ("--workdir=gs://private/a", "Unauthorized"),
        ("--mode=eval", "holds no run"),
        ("--config.init_from=gs://runs/none", "gs://runs/none holds no run"),
        ("--config.data.demonstrations=gs://runs/none", "Cannot read episodes from gs://runs/none"),
        ("--config.env.data_dir=gs://runs/games", "env.data_dir cannot be in a bucket"),
    ],
)
def test_a_mistake_with_a_bucket(remote, capsys, flag, cause):
    assert main(["--config=smoke", f"--workdir={remote.path}", flag]) == 2
    assert cause in capsys.readouterr().err
    assert not remote.path.exists()


def test_orbax_keeps_checkpoints_in_a_bucket(remote):
    import numpy as np
    import orbax.checkpoint as ocp

    state, folder = {"w": np.arange(6.0)}, storage.absolute(remote.progress)
    with ocp.CheckpointManager(
        folder, options=ocp.CheckpointManagerOptions(max_to_keep=1)
    ) as saver:
        for step in 1, 2:
            saver.save(step, args=ocp.args.StandardSave({"w": state["w"] * step}))
    stand_in().put(folder / "3/_CHECKPOINT_METADATA", b"{}")  # A save that was cut short.
    with ocp.CheckpointManager(folder) as loader:
        assert list(loader.all_steps()) == [2]
        restored = loader.restore(2, args=ocp.args.StandardRestore(state))
    np.testing.assert_array_equal(restored["w"], state["w"] * 2)
    assert not stand_in().strays
