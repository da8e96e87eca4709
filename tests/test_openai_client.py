"""The client of OpenAI-compatible servers, against a scripted one on loopback."""

import concurrent.futures
import contextlib
import email.utils
import gzip
import time
import traceback

import pytest

from comap_jax.endpoint import MAX_BYTES, unproxied
from comap_jax.errors import EnvFault, UserError
from comap_jax.openai_client import ChatServer, Completion
from tests.servers import (
    DROP,
    HANG,
    Response,
    ScriptedChat,
    Server,
    completion,
    endless,
    failure,
    proxy,
    record_pauses,
)

KEY = "made-up-key-0123456789"
HELLO = [{"role": "user", "content": "say three words"}]


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    return record_pauses(monkeypatch)


def with_choice(**fields):
    body = completion("jump")
    return body | {"choices": [body["choices"][0] | fields]}


@contextlib.contextmanager
def chat(script, key=None, **options):
    with ScriptedChat(script, key=key) as server:
        client = ChatServer(server.url, server.model, **options)
        yield client, server
        client.close()


def test_a_reply_comes_with_its_tokens():
    with chat(["one two", completion(None, finish_reason="length")]) as (client, server):
        assert client.complete(HELLO, temperature=0.2, seed=7) == Completion("one two", False, 3, 2)
        assert client.complete(HELLO) == Completion("", True, 0, 0)
    sent = {"model": "scripted", "messages": HELLO, "temperature": 0.2, "seed": 7}
    assert server.requests[0].body == sent


def test_threads_get_their_own_replies_and_all_are_counted():
    with chat(lambda body: body["messages"][0]["content"]) as (client, _):
        words = [f"word {i}" for i in range(24)]
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            replies = pool.map(lambda w: client.complete([{"role": "user", "content": w}]), words)
        assert [reply.text for reply in replies] == words
        assert client.counts() == {"replies": 24, "prompt_tokens": 48, "completion_tokens": 48}


@pytest.mark.parametrize(
    "trouble",
    [
        *(failure(429), failure(500), failure(503), DROP, b"<html>", b"", b"[" * 9999),
        *({"choices": []}, {"choices": None}, {"choices": [{}]}, {"error": {"code": 502}}),
        completion("jump") | {"error": {"message": "The provider failed."}},
        *(with_choice(error={"code": 502}), with_choice(native_finish_reason="SAFETY")),
        *(with_choice(finish_reason=r) for r in ("error", "abort", "content_filter")),
        with_choice(finish_reason="insufficient_system_resource"),
        *(completion(None), completion(""), completion(None, refusal="No.")),
        *(completion(None, reasoning_content="jump"), "<think>Action: jump</think>"),
    ],
    ids=lambda _: "",
)
def test_trouble_is_retried_a_bounded_number_of_times(trouble):
    trouble = Response(trouble) if isinstance(trouble, bytes) else trouble
    with chat([trouble, trouble, "fine", trouble], retries=2) as (client, server):
        assert client.complete(HELLO).text == "fine"
        with pytest.raises(EnvFault, match=server.url):
            client.complete(HELLO)
        assert len(server.requests) == 6


def test_pauses_grow_also_after_a_200(pauses):
    with chat([{"error": "busy"}, failure(500).body, DROP] * 2 + ["fine"], retries=6) as (
        client,
        _,
    ):
        assert client.complete(HELLO).text == "fine"
    assert [0.5 * 2**i <= pause <= 0.625 * 2**i for i, pause in enumerate(pauses)] == [True] * 6


def test_a_long_retry_after_is_honoured(pauses):
    date = email.utils.formatdate(time.time() + 3000, usegmt=True)
    waits = [Response({}, 429, {"Retry-After": wait}) for wait in (900, date, "soon", 86400)]
    with chat(waits) as (client, _), pytest.raises(EnvFault, match="pause of 86400 s"):
        client.complete(HELLO)
    assert pauses[0] == 900 and 2000 < pauses[1] <= 3000 and 2 <= pauses[2] <= 2.5


def test_a_model_that_only_reasons_is_asked_with_another_seed():
    with chat([completion("", reasoning="So."), failure(500), "fine"]) as (client, server):
        assert client.complete(HELLO, seed=7).text == "fine"
    assert [request.body["seed"] for request in server.requests] == [7, 8, 8]


def test_a_model_may_say_nothing():
    with chat([completion("") | {"usage": {"completion_tokens": 1}}]) as (client, _):
        assert client.complete(HELLO) == Completion("", False, 0, 1)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "So.\n</think>\n\nlook"},
        {"content": [{"type": "thinking", "thinking": "So."}, {"type": "text", "text": "look"}]},
        {"content": None, "reasoning": "So.", "tool_calls": [{"function": {"name": "look"}}]},
    ],
)
def test_a_completion_is_the_answer_alone(message):
    with chat([with_choice(message=message)]) as (client, _):
        reply = client.complete(HELLO)
    assert (reply.text, reply.reasoned) == ("look", True)


@pytest.mark.parametrize("status", [200, 400])
def test_a_reply_is_bounded_in_size(status):
    packed = Response(gzip.compress(b" " * (MAX_BYTES + 1)), status, {"Content-Encoding": "gzip"})
    for reply in endless(b"HTTP/1.0 %d X\r\n\r\n" % status, b" " * 2**20), packed:
        with chat([reply], retries=0) as (client, _), pytest.raises(EnvFault, match="8 MiB"):
            client.complete(HELLO)


@pytest.mark.parametrize("head", [b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\nHeader: a"])
def test_a_reply_that_trickles_is_bounded_in_time(head):
    with (
        chat([endless(head, b" ", 0.01)], timeout=0.2, retries=0) as (client, _),
        pytest.raises(EnvFault, match=r"within 0\.2 s"),
    ):
        client.complete(HELLO)


def test_a_redirect_is_followed_and_another_address_gets_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Server(lambda _: completion("fine")) as other:
        with chat([Response({}, 307, {"Location": other.url})]) as (client, _):
            assert client.complete(HELLO).text == "fine"
        assert "authorization" not in other.requests[0].headers


@pytest.mark.parametrize(
    ("trouble", "words"),
    [(HANG, "within 0.2 s"), (DROP, "cannot be reached"), (failure(400, "Too long"), "Too long")],
)
def test_a_silent_or_refusing_server_is_a_fault(trouble, words):
    options = {"timeout": 0.2 if trouble is HANG else 60, "retries": 0}
    with chat([trouble], **options) as (client, _), pytest.raises(EnvFault, match=words):
        client.complete(HELLO)


def test_a_wrong_model_or_path_is_the_users_mistake():
    with ScriptedChat(["fine"]) as server:
        for url, model in (server.url, "other"), (server.url.removesuffix("/v1"), server.model):
            with pytest.raises(UserError, match=f"does not serve '{model}'"):
                ChatServer(url, model).complete(HELLO)
        assert len(server.requests) == 2


def test_the_key_comes_from_the_environment(monkeypatch):
    with chat(["fine"], key=KEY) as (client, _), pytest.raises(UserError, match="needs a key"):
        client.complete(HELLO)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    with chat(["fine"], key=KEY) as (client, _):
        assert client.complete(HELLO).text == "fine"


@pytest.mark.parametrize(
    ("key", "reply"), [("another", "fine"), (KEY, failure(400, KEY)), (KEY, {"error": KEY})]
)
def test_no_error_shows_the_key(monkeypatch, key, reply):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat([reply], key=key) as (client, _), pytest.raises((UserError, EnvFault)) as caught:
        client.complete(HELLO)
    assert issubclass(caught.type, EnvFault if key == KEY else UserError)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        *("", "localhost:8000", "file:///v1", "http://", "http://a:b/v1", "http://me:secret@a"),
        *("http://a/v1?api-key=secret", "a/v1?api-key=secret", "http://a/v1#secret"),
    ],
)
def test_a_bad_address_is_refused_before_any_request(url):
    with pytest.raises(UserError, match="address") as caught:
        ChatServer(url, "scripted")
    assert "secret" not in str(caught.value)


def test_a_local_server_is_reached_with_no_proxy(monkeypatch):
    with proxy(monkeypatch) as stand_in, chat(["fine"], retries=0) as (client, _):
        assert client.complete(HELLO).text == "fine" and not stand_in.requests


def test_only_local_addresses_are_kept_from_proxies():
    local = ["localhost", "LocalHost.", "a.localhost", "127.0.0.1", "127.1.2.3", "[::1]", "0.0.0.0"]
    others = ["example.com", "localhost.example.com", "notlocalhost", "192.0.2.1"]
    assert [host for host in local + others if unproxied(f"http://{host}:8000/v1")] == local
