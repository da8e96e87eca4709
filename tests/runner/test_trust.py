"""A stored run names code and addresses, and only this user's word lets them be used."""

import json
import re
import shlex
import shutil
import sys

import pytest

import comap_jax
from comap_jax.main import main
from comap_jax.runner import trust
from tests.runs import lines, results
from tests.servers import ScriptedChat

GAME = """
from pathlib import Path

from examples.switchboard import Board, Switchboard

Path(__file__).with_name("imported").touch()


class Strict(Board):
    def step(self, action):
        if not action.startswith("flip "):
            raise ValueError(f"unknown command {action}")
        return super().step(action)


class Env(Switchboard):
    def start(self, task):
        if task == "test/3":
            raise RuntimeError("this level is broken")
        return Strict(task, 2)
"""


def answer(body):
    """Wins every task but those with a red lamp, in which it says nonsense."""
    if len(messages := body["messages"]) == 1:
        return "Hello."
    lamps = re.search(r"Light (\w+) and (\w+)", messages[1]["content"]).groups()
    return "dance" if "red" in lamps else f"flip {lamps[len(messages) > 2]}"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A run of the user's own game on a server, and that server."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "author"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "strict_game.py").write_text(GAME)
    with ScriptedChat(answer) as server:
        keys = "env.name=strict_game:Env", f"env.code_dir={tmp_path}", f"model.url={server.url}"
        keys += "model.name=scripted", "method.name=react", "prompting.examples=0"
        flags = [f"--config.{key}" for key in (*keys, "eval.splits=test", "eval.max_episodes=50")]
        assert main(["--config=smoke", f"--workdir={tmp_path}/run", *flags]) == 0
        del sys.modules["strict_game"]
        (tmp_path / "imported").unlink()
        server.requests.clear()
        yield tmp_path / "run", server
    sys.modules.pop("strict_game", None)


def test_success_is_over_all_tasks_and_the_lost_ones_are_named(served):
    run, _ = served
    env = comap_jax.make_env("examples.switchboard:Switchboard")
    lost = {t for t in env.tasks("test") if t == "test/3" or "red" in env.start(t).observation}
    (record,) = results(run)["evaluations"]
    assert (record["episodes"], record["success_rate"]) == (50, (50 - len(lost)) / 50)
    assert record["faults"].keys() == lost and "broken" in record["faults"]["test/3"]
    assert len(lines(run / "episodes/prompting/test.jsonl")) == 50
    assert main(["--mode=compare", str(run)]) == 0


def test_a_users_own_run_opens_with_its_workdir_alone(served, tmp_path):
    assert main(["--mode=eval", f"--workdir={shutil.move(served[0], tmp_path / 'moved')}"]) == 0


def test_someone_elses_run_is_only_read_until_its_code_and_address_are_named(
    served, tmp_path, monkeypatch, capsys
):
    (run, server), workdir = served, f"--workdir={served[0]}"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "reader"))
    assert main(["--mode=report", workdir]) == main(["--mode=compare", str(run)]) == 0
    with pytest.raises(comap_jax.UserError, match="strict_game:Env"):
        comap_jax.load_agent(run)
    assert main(["--mode=eval", workdir, f"--config.model.url={server.url}"]) == 2
    for mode in "export", "train", "check", "play", "eval":
        output = [f"--output={tmp_path}/out"] * (mode == "export")
        assert main([f"--mode={mode}", workdir, *output]) == 2
    assert not server.requests and not (tmp_path / "imported").exists()

    advice = re.findall(r"add once: (.*)", capsys.readouterr().err)[-1]
    assert main(["--mode=play", workdir, *shlex.split(advice)]) == 0
    assert main(["--mode=play", workdir]) == 0
    assert server.requests


def test_consent_is_to_one_folder(served, tmp_path):
    run, _ = served
    (run / "strict_game.py").write_text(GAME)
    manifest = json.loads((run / "config.json").read_text())
    manifest["config"]["env"]["code_dir"] = str(run)
    (run / "config.json").write_text(json.dumps(manifest))
    assert main(["--mode=eval", f"--workdir={run}"]) == 2
    assert not (run / "imported").exists()


def test_a_stored_stage_cannot_name_a_folder_to_remove(served, tmp_path):
    run, _ = served
    (tmp_path / "precious").mkdir()
    (run / "progress").mkdir(exist_ok=True)
    (run / "results.json").write_text(json.dumps(results(run) | {"stages": ["../../precious"]}))
    assert main([f"--workdir={run}"]) == 2
    assert (tmp_path / "precious").exists()


def test_a_stored_tagger_is_code_too(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    values = {"env.name": "webshop", "env.options": '{"t\\u0061gger": "theirs"}'}
    with pytest.raises(comap_jax.UserError, match="spaCy pipeline theirs"):
        trust.require(values, {})
    trust.require(values, values)
    trust.require(values, {})
    trust.require({"env.name": "webshop", "env.options": '{"brief": true}'}, {})
