"""Whole runs, with a scripted player on one server and a scripted writer on another."""

import html
import itertools
import json
import signal
import subprocess
import sys

import pytest

from comap_jax.core import Harness
from comap_jax.evaluation import gains
from comap_jax.main import main
from tests import vaults
from tests.runs import lines, outcome, results
from tests.servers import DROP, ScriptedChat

pytestmark = pytest.mark.slow
HOSTILE = "</p><script>x()</script> ``` {{ 6 * 7 }}"


def writes(body):
    """It samples: what it writes depends on the request's seed."""
    return vaults.served(body).replace(" at the", f" {HOSTILE} {body['seed']} at the")


def flags(name, workdir, player, writer):
    keys = f"method.name={name}", "env.name=tests.vaults:Vaults", "prompting.examples=0"
    keys += "model.name=scripted", f"model.url={player.url}", "model.concurrency=1"
    keys += "skills.writer_model=strong", f"skills.writer_url={writer.url}", "skills.rounds=2"
    keys += "skills.embedder=words", "harness_search.tree=true", "eval.splits=test"
    keys += "prompt.thoughts=false", "eval.watch=false"
    return ["--config=alfworld_qwen3_4b", f"--workdir={workdir}", *(f"--config.{k}" for k in keys)]


def memories(workdir):
    return {path.name: json.loads(path.read_text()) for path in workdir.glob("memory/*.json")}


@pytest.fixture
def servers(monkeypatch):
    # Each phase makes a client, which would spend most of its time on unused certificates.
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)
    with ScriptedChat(vaults.served) as player, ScriptedChat(writes, model="strong") as writer:
        yield player, writer


def test_a_killed_run_pays_once_for_the_writers_replies_and_exports_its_memory(
    servers, tmp_path, monkeypatch, capsys
):
    (player, writer), turns = servers, itertools.count()
    killed, whole, out = (tmp_path / name for name in ("killed", "whole", "out"))

    def script(body):
        if next(turns) == 3:  # The greeting, and two of the first four traps.
            process.kill()
            return DROP
        return writes(body)

    writer.script, command = script, flags("evolving_brain", killed, *servers)
    with subprocess.Popen([sys.executable, "-m", "comap_jax.main", *command]) as process:
        assert process.wait(120) == -signal.SIGKILL
    with monkeypatch.context() as patch:
        patch.setattr("comap_jax.modes.report.run", lambda _: None)
        assert main(command) == 0
    start, last = results(killed)["evaluations"]
    assert len(writer.requests) == 1 + last["writer_replies"] + 1  # The open one came twice.
    assert [(r["stage"], r["success_rate"]) for r in (start, last)] == [
        ("start", 0),
        ("round_2", 1),
    ]

    player.requests.clear(), writer.requests.clear()
    assert main(flags("evolving_brain", whole, *servers)) == 0
    assert (outcome(killed), memories(killed)) == (outcome(whole), memories(whole))
    read = [sum(len(text.split()) for text in server.prompts[1:]) for server in servers]
    costs = results(whole)["costs"].values()
    assert [sum(spent["prompt_tokens"] for spent in costs), last["writer_prompt_tokens"]] == read
    assert not any("test number" in text for text in writer.prompts)
    batches = [row for row in lines(whole / "metrics.jsonl") if row["phase"] == "experience"]
    assert [row["success_rate"] for row in batches] == [0.5, 1]

    assert main(["--mode=export", f"--workdir={whole}", f"--output={out}"]) == 0
    document, page = (
        (path).read_text("utf-8") for path in (out / "memory.md", whole / "report.html")
    )
    assert HOSTILE in document and f"It read {read[1]} tokens" in document
    assert document in html.unescape(page) and "<script>x()" not in page
    assert results(whole)["privileges"] == ["reward", "strong as writer"]
    assert "Start: start" in page and "training success, round_1 to round_2" in page

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "stranger"))
    named = f"--config.model.url={player.url}", "--config.env.name=tests.vaults:Vaults"
    capsys.readouterr()
    assert main(["--mode=eval", f"--workdir={whole}", *named]) == 2
    assert f"--config.skills.writer_url={writer.url}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "own_gain"), [("skill_adam", 0.25), ("skill_pyramid", 0.5), ("harness_search", 0.5)]
)
def test_a_run_that_breaks_in_every_phase_ends_with_the_same_memory(
    name, own_gain, servers, tmp_path, monkeypatch
):
    monkeypatch.setattr("comap_jax.modes.report.run", lambda _: None)
    broken, whole = (flags(name, tmp_path / run, *servers) for run in ("broken", "whole"))
    assert main(whole) == 0
    paid = sum(len(server.requests) for server in servers)

    def breaking(harness, *arguments, rollout=Harness.rollout, **options):
        before = sum(len(server.requests) for server in servers)
        found = rollout(harness, *arguments, **options)
        if sum(len(server.requests) for server in servers) > before:
            raise OSError("The power failed.")
        return found

    monkeypatch.setattr(Harness, "rollout", breaking)
    assert next(i for i in range(30) if main(broken) == 0) > 4
    assert sum(len(server.requests) for server in servers) == 2 * paid + 1  # One more greeting.
    assert memories(tmp_path / "broken") == memories(tmp_path / "whole")
    assert results(tmp_path / "broken") == results(tmp_path / "whole")
    for run in "broken", "whole":  # A stage that ran twice counts once.
        assert gains.own_gain(lines(tmp_path / run / "metrics.jsonl"))[0] == own_gain


def test_each_server_gets_only_its_own_key(servers, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("comap_jax.modes.report.run", lambda _: None)
    monkeypatch.setenv("OPENAI_API_KEY", "mine")
    monkeypatch.delenv("COMAP_WRITER_KEY", raising=False)
    servers[1].key, command = "theirs", flags("skill_pyramid", tmp_path, *servers)
    assert main(command) == 2 and "needs a key in $COMAP_WRITER_KEY" in capsys.readouterr().err
    monkeypatch.setenv("COMAP_WRITER_KEY", "theirs")
    assert main(command) == 0
    sent = [{r.headers["authorization"] for r in server.requests} for server in servers]
    assert sent == [{"Bearer mine"}, {"Bearer none", "Bearer theirs"}]


def test_a_wrong_writer_is_named_before_any_task_is_played(servers, tmp_path, capsys):
    assert main([*flags("skill_adam", tmp_path, *servers), "--config.skills.writer_model=x"]) == 2
    assert "does not serve 'x'" in capsys.readouterr().err and len(servers[0].requests) == 1
