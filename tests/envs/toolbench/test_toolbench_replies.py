"""Where replies come from: the cache, and stand-ins for both servers on loopback."""

import collections
import concurrent.futures
import itertools
import json

import pytest

from comap_jax.envs.toolbench import cache, functions, text
from comap_jax.errors import EnvFault, UserError
from tests.envs.toolbench.folders import (
    ALERTS,
    FORECAST,
    TASK,
    answer,
    load,
    play,
    reply,
    save,
    save_cache,
    save_tree,
)
from tests.runs import files
from tests.servers import DROP, HANG, Response, ScriptedChat, Server, completion, failure, proxy

OTHER = 'forecast_for_sky {"days": 9}'


def said(words):
    return {"error": "", "response": words}


def counted(env):
    return {name: count for name, count in env.counts().items() if count and "token" not in name}


def simulated_by(chat):
    return {"simulator_url": chat.url, "simulator_model": chat.model}


@pytest.fixture
def cache_dir(tmp_path):
    return save_cache(tmp_path / "cache", {"{'days': 2, 'city': 'Oslo'}": said("cached")})


@pytest.fixture
def fickle():
    """A virtual server that never gives one reply twice."""
    numbers = itertools.count()
    with Server(lambda _: said(f"served {next(numbers)}")) as server:
        yield server


def test_recorded_calls_come_back_from_a_cache_in_the_official_layout(stb, tmp_path):
    rows = [r for r in load(stb / "third_party/recorded_responses.jsonl.gz") if not r["truncated"]]
    stored = collections.defaultdict(dict)
    for r in (rows := rows[::4]):
        path = "{category}/{tool_name}_for_{category}/{api_name}.json".format(**r)
        stored[path][r["cache_key"]] = json.loads(r["observation"])
    for path, entries in stored.items():
        save(tmp_path / path, entries)
    found = cache.Cache(tmp_path)
    assert len(rows) > 600
    for r in rows:
        function = functions.Function({}, r["tool_name"], r["api_name"], r["category"])
        assert text.observed(found.reply(function, r["arguments"])) == r["observation"]


def test_the_cache_ignores_order_but_not_types_or_values(toolbench, cache_dir):
    env = toolbench(cache_dir=cache_dir)
    assert reply(env) == json.dumps(said("cached"))
    for changed in '"2"', "2.0", "3", '2, "x": 1':
        assert reply(env, FORECAST.replace("2", changed)) == text.UNANSWERED
    assert counted(env) == {"cache_hits": 1, "cache_misses": 4, "unanswered_calls": 4}


def test_with_no_source_a_miss_is_counted_and_nothing_is_contacted(
    toolbench, monkeypatch, tmp_path
):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("It connected."))
    env = toolbench()
    env.check("G1_tool")
    assert reply(env) == text.UNANSWERED and not env.workers
    assert counted(env) == {"cache_misses": 1, "unanswered_calls": 1}
    assert not (tmp_path / "user").exists()


def test_the_cache_comes_first_then_the_server_then_the_simulator(toolbench, cache_dir, fickle):
    with ScriptedChat([json.dumps(said("simulated"))]) as chat:
        env = toolbench(cache_dir=cache_dir, url=fickle.url, **simulated_by(chat))
        assert "cached" in reply(env) and not fickle.requests
        assert "served" in reply(env, ALERTS) and not chat.requests
        fickle.close()
        assert "simulated" in reply(env, OTHER)
    assert counted(env) == dict(
        cache_hits=1, cache_misses=2, server_replies=1, server_failures=1, simulated_replies=1
    )
    assert env.counts()["simulator_tokens"] > 0
    (prompt,) = chat.prompts
    assert all(part in prompt for part in ("Looks up.", "rain_mm", "cached", OTHER))
    assert "Will it rain" not in prompt


def test_the_server_gets_the_schemas_order_and_the_key(toolbench, fickle, monkeypatch, tmp_path):
    monkeypatch.setenv("TOOLBENCH_KEY", "made-up")
    reply(toolbench(url=fickle.url))
    (request,) = fickle.requests
    assert (request.path, request.body["toolbench_key"]) == ("/virtual", "made-up")
    assert request.body["tool_input"] == '{"days": 2, "city": "Oslo"}'
    assert b"made-up" not in b"".join(files(tmp_path).values())


def test_forks_threads_and_later_runs_see_the_first_reply(toolbench, fickle):
    env = toolbench(url=fickle.url)
    game = env.start(TASK)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        seen = set(pool.map(lambda _: game.fork().step(FORECAST).observation, range(6)))
    seen.add(game.step("forecast_for_sky(days=2, city='Oslo')").observation)
    seen.add(reply(toolbench(url=f"{fickle.url}/virtual")))
    assert seen == {json.dumps(said("served 0"))} and len(fickle.requests) == 1
    assert counted(env) == {"cache_misses": 7, "server_replies": 1, "kept_replies": 6}


def test_another_server_is_asked_anew_unless_the_folder_is_named(toolbench, fickle, tmp_path):
    with Server(lambda _: said("other")) as other:
        assert "served" in reply(toolbench(url=fickle.url))
        assert "other" in reply(toolbench(url=other.url))
        assert "served" in reply(toolbench(url=fickle.url, replies_dir=tmp_path / "kept"))
        moved = toolbench(url=other.url, replies_dir=tmp_path / "kept")
        assert "served" in reply(moved)
    (path,) = (tmp_path / "kept").rglob("*.json")
    save(path, load(path) | {"format_version": 2})
    with pytest.raises(UserError, match="format version 2"):
        reply(moved)


def test_an_evaluation_leaves_the_cache_alone_and_gives_its_hit_rate(
    toolbench, cache_dir, fickle, tmp_path
):
    before, env = files(cache_dir), toolbench(cache_dir=cache_dir, url=fickle.url)
    figures = env.figures([play(env, FORECAST, OTHER, ALERTS, OTHER, answer())], tmp_path / "out")
    assert (figures["cache_hit_rate"], figures["unanswered_call_rate"]) == (0.25, 0)
    assert files(cache_dir) == before
    with pytest.raises(UserError, match="never changed"):
        toolbench(cache_dir=cache_dir, replies_dir=cache_dir / "new")


@pytest.mark.parametrize("trouble", [failure(500), DROP, HANG, Response(b"<html>"), [], {}])
def test_a_failing_server_is_a_fault_and_leaves_no_trace(toolbench, trouble):
    script = iter([trouble, said("fine")])
    with Server(lambda _: next(script)) as server:
        game = toolbench(url=server.url, timeout=0.2 if trouble is HANG else 60).start(TASK)
        with pytest.raises(EnvFault, match="sky/forecast"):
            game.step(FORECAST)
        assert not game.step(answer()).success
        assert "fine" in reply(toolbench(url=server.url))


@pytest.mark.parametrize(
    "error",
    [
        "Failed to generate fake response",
        "Too many requests error...",
        "Rate limit per minute error...",
    ],
)
def test_a_failure_that_comes_as_a_reply_is_neither_shown_nor_kept(toolbench, error):
    script = iter({"error": words, "response": ""} for words in (error, "No such city."))
    with Server(lambda _: next(script)) as server:
        env = toolbench(url=server.url)
        with pytest.raises(EnvFault, match=error):
            reply(env)
        assert reply(env) == text.error("No such city.")
    assert counted(env) == {"cache_misses": 2, "server_failures": 1, "server_replies": 1}


def test_a_local_server_is_reached_with_no_proxy(toolbench, fickle, monkeypatch):
    with proxy(monkeypatch) as stand_in:
        assert "served" in reply(toolbench(url=fickle.url)) and not stand_in.requests


def test_the_server_is_retried_and_a_wrong_path_is_named(toolbench):
    script = iter([failure(503), said("fine"), Response({"detail": "Not Found"}, 404)])
    with Server(lambda _: next(script)) as server:
        env = toolbench(url=server.url, retries=1)
        assert "fine" in reply(env)
        with pytest.raises(UserError, match=r"env\.url must be"):
            reply(env, OTHER)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (['<think>{"a"}</think>```json\n{"error": "", "response": [1]}\n```'], said([1])),
        (['{"rain_mm": 3}'], said({"rain_mm": 3})),
        (['{"error": "No such city."}'], {"error": "No such city.", "response": ""}),
        ([completion('<think>{"a": 1}', finish_reason="length"), '{"response": 2}'], said(2)),
        (["Sure!", '{"response": "cut', '{"response": "third"}'], said("third")),
    ],
)
def test_the_simulators_reply_takes_the_benchmarks_form(toolbench, script, expected):
    with ScriptedChat(script) as chat:
        assert reply(toolbench(**simulated_by(chat))) == json.dumps(expected)


def test_a_simulator_that_writes_no_json_is_a_fault(toolbench):
    with ScriptedChat(["I cannot."]) as chat, pytest.raises(EnvFault, match="no JSON"):
        reply(toolbench(**simulated_by(chat)))
    assert len(chat.requests) == 3


def test_a_simulators_outage_ends_the_run_and_no_episode(toolbench):
    with ScriptedChat([failure(503)]) as chat, pytest.raises(OSError, match="resumes") as caught:
        reply(toolbench(**simulated_by(chat), retries=None))
    assert not isinstance(caught.value, EnvFault) and len(chat.requests) == 1 + 5


def test_a_simulator_with_other_options_keeps_its_own_replies(toolbench):
    with ScriptedChat(lambda body: json.dumps(said(body.get("top_k")))) as chat:
        for k in 1, 2:
            env = toolbench(**simulated_by(chat), simulator_options=json.dumps({"top_k": k}))
            assert reply(env) == json.dumps(said(k))


def test_a_broken_cache_file_is_named_and_missed(toolbench, cache_dir, caplog):
    (path,) = cache_dir.rglob("*.json")
    path.write_text('{"{}": {"err')
    assert reply(toolbench(cache_dir=cache_dir)) == text.UNANSWERED
    assert str(path) in caplog.text


def test_a_trees_other_calls_go_where_its_tool_is_known(toolbench, data, fickle, tmp_path):
    long = "a" * 70
    save_tree(data, "G1_answer/1", "One", tool="sea")
    save_tree(data, "G1_answer/2", "Two", tool="sea", api=long)
    one = 'forecast_for_sea {"days": 3}', "G1_answer/1"
    two = 'a_for_sea {"days": 3}', "G1_answer/2"
    env = toolbench(url=fickle.url)
    assert reply(env, 'forecast_for_sea {"days": 2}', "G1_answer/1") == "recorded"
    assert reply(env, *one) == text.UNANSWERED and not fickle.requests

    save(tmp_path / "cache/Travel/sea_for_Travel/forecast.json", {"{'days': 3}": said("cached")})
    assert "cached" in reply(toolbench(cache_dir=tmp_path / "cache"), *one)
    tool = {"tool_description": "Tides.", "api_list": [{"name": long.upper()}]}
    save(tmp_path / "tools/Travel/sea.json", tool)
    env = toolbench(url=fickle.url, tools_dir=tmp_path / "tools")
    assert "served" in reply(env, *two)
    assert (fickle.requests[0].body["category"], fickle.requests[0].body["api_name"]) == (
        "Travel",
        long,
    )
    assert "\nTool sea: Tides.\n" in env.condense(env.start("G1_answer/2").observation)
