"""Whole runs of a model on a server: a stand-in, and a real llama-server."""

import itertools

import pytest

from comap_jax.main import main
from tests import llama_server, prompted
from tests.runs import files, outcome, results
from tests.servers import ScriptedChat, completion, failure

pytestmark = pytest.mark.slow
KEY = "sk-made-up-for-this-test"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with llama_server.serving(tmp_path_factory.mktemp("llama"), KEY) as url:
        yield url


def run(workdir, url, *settings):
    usual = f"model.url={url}", "model.name=scripted", "method.name=react", "env.max_steps=2"
    flags = [f"--config.{setting}" for setting in (*usual, "eval.max_episodes=2", *settings)]
    return main(["--config=smoke", f"--workdir={workdir}", *flags])


def test_a_run_resumes_after_its_server_fails_and_no_file_holds_the_key(tmp_path, capsys):
    turns, broken, whole = itertools.count(), tmp_path / "broken", tmp_path / "whole"

    def script(body):
        return f"look at {body['seed']} with {KEY}"

    settings = "method.name=reflexion", "model.retries=1"
    with ScriptedChat(lambda b: script(b) if next(turns) < 6 else failure(500, KEY)) as first:
        assert run(broken, first.url, *settings) == 1
    said = capsys.readouterr().err
    assert "HTTP 500" in said
    assert not (broken / "results.json").exists()
    kept = [said.encode(), *files(broken).values()]

    with ScriptedChat(script, key=KEY) as second:
        assert run(broken, second.url, *settings) == 0
        assert len(second.requests) == 2 * (2 + 1 + 2) - 5  # The sixth was the greeting.
        assert run(whole, second.url, *settings) == 0
        assert outcome(broken) == outcome(whole)
        assert main(["--mode=eval", f"--workdir={broken}"]) == 0
    assert main(["--mode=export", f"--workdir={broken}", f"--output={tmp_path}/out"]) == 2
    assert "no weights to export" in capsys.readouterr().err
    assert "An example:" in second.prompts[-1]
    assert not any(KEY.encode() in data for data in [*kept, *files(broken).values()])


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"script": ["hello"], "key": "another"}, "refuses the key"),
        ({"script": ["hello"], "model": "other"}, "does not serve 'scripted'"),
        ({"script": [completion("<think>So,", finish_reason="length")]}, "model.options"),
        ({"script": [completion(None, finish_reason="length")]}, "model.options"),
    ],
)
def test_a_mistake_is_named_before_the_workdir_holds_a_run(server, message, tmp_path, capsys):
    with ScriptedChat(**server) as stand_in:
        assert run(tmp_path, stand_in.url) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "config.json").exists()


def test_a_run_asks_only_once_whether_its_model_reasons(tmp_path):
    with ScriptedChat([completion("look", finish_reason="length")]) as stand_in:
        assert run(tmp_path, stand_in.url) == 0
    assert len(stand_in.requests) == 1 + 1 + 2 * 2  # The greeting, the probe, and the steps.


@pytest.mark.parametrize("name", prompted.METHODS)
def test_each_method_plays_on_llama_server(name, llama, tmp_path):
    before = llama_server.generated_tokens(llama, KEY)
    assert run(tmp_path, f"{llama}/v1", f"method.name={name}") == 0
    metered = llama_server.generated_tokens(llama, KEY) - before

    (record,) = results(tmp_path)["evaluations"]
    costs = results(tmp_path)["costs"]["evaluation"]
    assert (record["episodes"], record["mean_steps"]) == (2, 2)
    assert 0 < metered - costs["generated_tokens"] <= 24 + 1024  # The greeting, and the probe.
    assert costs["prompt_tokens"] > costs["generated_tokens"] > 0
