"""Whole runs, with the scripted cook on a server."""

import itertools
import json
import signal
import subprocess
import sys

import pytest

from comap_jax.main import main
from tests import kitchen
from tests.runner.test_hosts import logs, two_hosts
from tests.runs import outcome, results
from tests.servers import DROP, ScriptedChat

pytestmark = pytest.mark.slow


def cook(body):
    return kitchen.cook([message["content"] for message in body["messages"][1:]] or [""])


def flags(workdir, url, *settings):
    usual = "method.name=proplay", "proplay.embedder=words", "prompting.examples=0"
    usual += "env.name=tests.kitchen:Kitchen", "eval.splits=test,tuning", "model.name=scripted"
    usual += f"model.url={url}", "prompt.thoughts=false"
    overrides = (f"--config.{setting}" for setting in (*usual, *settings))
    return ["--config=alfworld_qwen3_4b", f"--workdir={workdir}", *overrides]


def memories(workdir):
    return {p.name: json.loads(p.read_text()) for p in workdir.glob("memory/prompting/*.json")}


def test_a_killed_run_resumes_is_evaluated_again_and_is_compared(tmp_path, capsys):
    killed, whole, react = (tmp_path / name for name in ("killed", "whole", "react"))
    turns = itertools.count()

    def script(body):
        if next(turns) == 14:  # The greeting, two tasks, and the third up to its induction.
            process.kill()
            return DROP
        return cook(body)

    with ScriptedChat(script) as server:
        command = [sys.executable, "-m", "comap_jax.main", *flags(killed, server.url)]
        with subprocess.Popen(command) as process:
            assert process.wait(120) == -signal.SIGKILL
        assert memories(killed)["tuning.json"]["memory"]["graph"]["nodes"]
        assert main(flags(killed, server.url)) == 0
        assert len(server.requests) == 1 + 2 * 19 + 1  # Only the open request came twice.

        assert main(flags(whole, server.url)) == 0
        assert (outcome(killed), memories(killed)) == (outcome(whole), memories(whole))
        assert main(["--mode=eval", f"--workdir={killed}", "--config.eval.splits=test"]) == 0
        assert main(flags(react, server.url, "method.name=react")) == 0

    _, first, again = results(killed)["evaluations"]
    assert again == first | {"repeat": 1} and first["success_rate"] == 0.5
    stored = memories(killed)
    assert stored["test.1.json"] == stored["test.json"]
    assert (stored["test.json"]["format_version"], len(stored)) == (1, 3)
    assert (killed / "report.html").read_text(encoding="utf-8").count('class="transition"') == 6

    capsys.readouterr()
    assert main(["--mode=compare", str(whole), str(react)]) == 0
    assert "proplay learns from the rewards" in capsys.readouterr().out


@pytest.mark.pod
def test_two_hosts_grow_the_memory_that_one_does(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    with ScriptedChat(cook) as server:
        command = "-m", "comap_jax.main", *flags(two, server.url, "proplay.batch=2")
        with two_hosts(tmp_path, *command) as hosts:
            assert [host.wait(120) for host in hosts] == [0, 0], logs(tmp_path)
        assert main(flags(one, server.url, "proplay.batch=2")) == 0
    assert (results(two), memories(two)) == (results(one), memories(one))
    assert results(two)["evaluations"][0]["transitions"] == 1
