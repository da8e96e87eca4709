"""A user's mistake ends with status 2 and its cause, before anything is written."""

import re
import subprocess
import sys

import pytest

from comap_jax.main import main


@pytest.fixture
def refusal(tmp_path, capsys):
    def run(*flags):
        assert main([f"--workdir={tmp_path}/run", *flags]) == 2
        assert not (tmp_path / "run/config.json").exists()
        return capsys.readouterr().err.split("error: ")[-1]

    return run


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.sed=1", "Did you mean 'seed'"),
        ("--config.method.tau_pp=0.5", "Did you mean 'method.tau_p'"),
        ("--config.method.tau_p=1.5", "method.tau_p must be a number from 0 to 1"),
        ("--config.rounds.policy.learning_rate=nan", "learning_rate must be"),
        ("--config.rounds.count=2.5", "rounds.count must be a whole number"),
        ("--config.rounds.labels=reward", "gate or success or hindsight or expert"),
        ("--config.train.row_length=256", "at least prompt.context_length"),
        ("--config.train.block=100", "train.block must divide"),
        ("--config.prompt.context_length=64", "prompt.context_length is 64"),
        ("--config.prompt.max_action_tokens=2", "prompt.max_action_tokens is 2"),
        ("--config.eval.splits=('test',)", "split 'test'"),
        ("--config.env.name=alfwrld", "Did you mean 'alfworld'"),
        ("--config.model.name=scratch-huge", "preset 'scratch-huge'"),
        ("--config.model.name=/no/such/model", "/no/such/model"),
        ("--config.data.demonstrations=/no/such.jsonl", "/no/such.jsonl"),
        ("--config.init_from=/no/such/run", "holds no run"),
        ("--config.seed", "needs a value"),
        ("--seed=1", "Unknown argument"),
        ("--config=quikstart", "Did you mean 'quickstart'"),
        ("--mode=eval", "holds no run"),
        ("--config.mesh.fsdp=3", "must be the number of devices"),
        ("--hosts=2", "Give --coordinator"),
        ("--output=somewhere", "takes no --output"),
    ],
)
def test_a_bad_flag(refusal, flag, cause):
    assert cause in refusal("--config=smoke", "--config.prompt.cut=false", flag)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("config.method.etaa = 1\n    return config", "line 4"),
        ("config.method.eta = -1\n    return config", "method.eta must be"),
        ("config.unlock().rounds.cuont = 1\n    return config", "rounds.cuont"),
        ("return {'env.name': 'kitchen'}", "environment 'kitchen'"),
        ("pass", "must return the config"),
        ("return (", "SyntaxError"),
    ],
)
def test_a_bad_config_file(refusal, tmp_path, body, cause):
    (path := tmp_path / "mine.py").write_text(
        "from comap_jax.config import default_config\n"
        f"def get_config():\n    config = default_config()\n    {body}\n"
    )
    assert cause in refusal(f"--config={path}")


@pytest.mark.parametrize(
    "statement",
    [
        "config.rollout.slot = 1",
        "config.rollout.update(slot=1)",
        "config.update({'rollout': {'slot': 1}})",
        "config.rollout['slot'] = 1",
        "config.rollout.rows = config.rollout.slot",
        "config.rolout.slots = 1",
        "config = {'rollout.slot': 1}",
    ],
)
def test_an_unknown_key_in_a_config_file_gets_one_line(refusal, tmp_path, statement):
    (path := tmp_path / "mine.py").write_text(
        "from comap_jax.config import default_config\n"
        f"def get_config():\n    config = default_config()\n    {statement}\n    return config\n"
    )
    (line,) = refusal(f"--config={path}").splitlines()
    assert re.search(
        r"Unknown config key '.*(slot|rolout)'. Did you mean '.*(slots|rollout)'\?$", line
    )


def test_a_missing_data_folder(refusal):
    assert "/no/games" in refusal("--config=alfworld_cpu", "--config.env.data_dir=/no/games")


def test_a_folder_of_other_files_is_left_alone(refusal, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/results.json").write_text("mine")
    assert "overwrite its results.json" in refusal("--config=smoke")
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["results.json"]


def test_a_workdir_that_is_a_file(refusal, tmp_path):
    (tmp_path / "run").write_text("mine")
    assert "Cannot write" in refusal("--config=smoke")


def test_a_mistake_is_named_from_any_folder_with_no_traceback(tmp_path):
    flags = "--config=smoke", "--workdir=run", "--config.eval.splits=test"
    command = [sys.executable, "-m", "comap_jax.main", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "split 'test'" in done.stderr
    assert "Traceback" not in done.stderr
