"""`--mode=serve` on 127.0.0.1, asked by OpenAI's client and by our own."""

import concurrent.futures
import contextlib
import queue
import shutil
import socket
import threading
import time

import httpx
import openai
import pytest
import uvicorn

from comap_jax.inference.requests import Reply
from comap_jax.main import main
from comap_jax.modes import serve
from comap_jax.modes.serve import api, conversations
from tests import trained, vaults
from tests.runs import lines
from tests.scripted import ENV

KEY = "a-key-of-this-test"
HELLO = {"messages": [{"role": "user", "content": "cell 0"}]}
GREEDY = "--config.eval.temperature=0"


@contextlib.contextmanager
def serving(workdir, *flags):
    """Runs the command on a thread, and yields its address."""
    started, run = queue.Queue(), uvicorn.Server.run

    def noted(server, sockets):
        started.put((server, sockets[0].getsockname()))
        run(server, sockets)

    command = ["--mode=serve", f"--workdir={workdir}", "--listen=127.0.0.1:0", *flags]
    with pytest.MonkeyPatch.context() as patch, concurrent.futures.ThreadPoolExecutor(1) as thread:
        patch.setattr(uvicorn.Server, "run", noted)
        status = thread.submit(main, command)
        status.add_done_callback(started.put)
        server, (host, port) = started.get(timeout=120)
        try:
            yield f"http://{host}:{port}/v1"
        finally:
            server.should_exit = True
        assert status.result() == 0


def client(url, key="none"):
    http = httpx.Client(trust_env=False)
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http)


def play(url, episode, **options):
    """Returns the served steps, in a game of the episode's task."""
    game, steps = ENV.start(episode["task_id"]), []
    messages = [{"role": "system", "content": "Unread."}]
    with client(url) as caller:
        for _ in episode["steps"]:
            messages.append({"role": "user", "content": game.observation})
            reply = caller.chat.completions.create(model="any", messages=messages, **options)
            messages.append(message := reply.choices[0].message)
            game.step(message.content)
            steps.append(reply.step)
    return steps


def choices(steps):
    fields = "action", "draft", "imagined", "refined", "revised", "imagined_steps"
    return [[step.get(name) for name in fields] for step in steps]


def assert_plays_as_evaluated(url, episodes):
    """Each episode is played twice at once, beside all the others."""
    twice = [episode for episode in episodes for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor(len(twice)) as pool:
        served = pool.map(lambda e: play(url, e, metadata={"task": e["task_id"]}), twice)
    assert [choices(steps) for steps in served] == [choices(e["steps"]) for e in twice]


def test_it_samples_imagines_and_revises_as_evaluation_did(smoke_run, monkeypatch):
    episodes = lines(smoke_run / "episodes/round_2/tuning.jsonl")[:4]
    assert any(step["revised"] for episode in episodes for step in episode["steps"])
    with serving(smoke_run, "--stage=round_2") as url:
        assert_plays_as_evaluated(url, episodes)
        seeded = [choices(play(url, episodes[0], seed=seed)) for seed in (1, 2, 1)]
        monkeypatch.setattr(conversations, "_KEPT_STEPS", 0)
        assert_plays_as_evaluated(url, [episodes[0] | {"steps": episodes[0]["steps"][:4]}])
    assert seeded[0] == seeded[2] != seeded[1]


@pytest.mark.slow
def test_our_own_react_gets_the_actions_of_an_evaluation(smoke_run, tmp_path):
    run, few = shutil.copytree(smoke_run, tmp_path / "run"), "--config.eval.max_episodes=4"
    assert main(["--mode=eval", f"--workdir={run}", GREEDY, few]) == 0
    whole = "prompt.condense=False", "prompt.context_length=4096", "train.row_length=4096"
    plain = *whole, "prompt.max_observation_tokens=256", "prompting.examples=0"
    with serving(run, "--stage=round_2", GREEDY) as url:
        settings = "method.name=react", "model.name=comap", f"model.url={url}", *plain
        flags = [f"--config.{setting}" for setting in settings]
        assert main(["--config=smoke", f"--workdir={tmp_path}/react", few, *flags]) == 0
    ours, theirs = (
        [[step["action"] for step in episode["steps"]] for episode in lines(path)]
        for path in (
            run / "episodes/round_2/tuning.1.jsonl",
            tmp_path / "react/episodes/prompting/tuning.jsonl",
        )
    )
    assert ours == theirs and len(ours) == 4


def test_a_search_keeps_its_state_in_each_episode_or_finds_it_again(monkeypatch):
    """The policy prefers a move that the corridor rejects, which only the agent remembers."""

    def model(role, prompt, request):
        (token,), (other,) = map(trained.chat().encode, ("cell", "right"))
        if role != "policy":
            state = "cell 1" if request.max_tokens > 1 else ""
            return trained.says(state)._replace(probed=[0.0, *[-9.0] * 5])
        first = (request.forced or [token])[0]
        return Reply((first,), (-1.0,), None, 0.0, None, [[(token, -0.5), (other, -1.0)]])

    method = trained.method("comap_search", model, **{"lookahead.forget_rejected": True})
    episode = trained.play(method)
    assert len({step.action for step in episode.steps}) == 2
    for kept in 1024, 0:
        monkeypatch.setattr(conversations, "_KEPT_STEPS", kept)
        with contextlib.ExitStack() as resources:
            served, texts = conversations.Conversations(method, {}, resources), ["cell 0"]
            for step in episode.steps:
                for answer in [served.submit(texts, seed=0) for _ in range(2)]:
                    assert answer.result(10).step.info == step.info
                    assert answer.result(10).step.action == step.action
                texts = [*texts, step.action, step.observation]


class Held:
    """A model that says `right` once it is let go, and fails at `boom`."""

    def __init__(self):
        self.go, self.prompts = threading.Event(), []
        self.go.set()

    def __call__(self, role, prompt, request):
        self.prompts.append(prompt)
        assert self.go.wait(20) and "boom" not in prompt, "a private matter"
        return trained.says("right")


@contextlib.contextmanager
def scripted(smoke_run, key=""):
    model = Held()
    with pytest.MonkeyPatch.context() as patch:
        method = trained.method("sft", model, **{"prompt.cut": False})
        patch.setattr(serve.loop, "reopen", lambda *_: (method, {}))
        patch.setenv(serve.KEY_VARIABLE, key)
        with serving(smoke_run) as url, httpx.Client(base_url=url, trust_env=False) as http:
            try:
                yield url, http, model
            finally:
                model.go.set()


@pytest.fixture(scope="module")
def served(smoke_run):
    with scripted(smoke_run) as parts:
        yield parts


def test_openais_client_lists_asks_and_streams(served):
    with client(served[0]) as caller:
        assert [model.id for model in caller.models.list()] == ["comap"]
        whole = caller.chat.completions.create(model="comap", **HELLO)
        openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
        parts = [{"type": "text", "text": "cell"}, {"type": "text", "text": " 0"}]
        with caller.chat.completions.stream(
            model="comap",
            messages=[{"role": "user", "content": parts}],
            stream_options={"include_usage": True},
        ) as stream:
            streamed = stream.get_final_completion()
    assert served[2].prompts[-1] == served[2].prompts[-2]
    for reply in whole, streamed:
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
            "right",
            "stop",
        )
    assert streamed.usage == whole.usage and whole.usage.prompt_tokens > 1


def turns(*texts):
    roles = "user", "assistant"
    return {"messages": [{"role": roles[i % 2], "content": x} for i, x in enumerate(texts)]}


def test_the_callers_own_action_joins_the_history(served):
    _, http, model = served
    for action in "right", "left":
        assert http.post("chat/completions", json=turns("cell 0", action, "cell 9")).is_success
        assert model.prompts[-1].endswith(f"cell 0{action}cell 9")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "truncated"),
        (b"\xff", "malformed"),
        (b'{"x": ' + b"[" * 10**5, "recursion"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', "Cannot take"),
        ({}, "messages"),
        (turns(), "in turn"),
        (turns("a", "b"), "in turn"),
        ({"messages": HELLO["messages"] * 3}, "in turn"),
        (turns(*"a" * 2049), "2048"),
        (turns([{"type": "image_url"}]), "image_url"),
        (turns("é" * 10**5), "prompt.context_length"),
        (HELLO | {"n": 2}, "$.n"),
        (HELLO | {"tools": [{}]}, "$.tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(served, body, cause):
    sent = {"content": body} if isinstance(body, bytes) else {"json": body}
    reply = served[1].post("chat/completions", headers={"Content-Type": "application/json"}, **sent)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]


def test_the_agents_failure_is_not_shown_and_ends_one_request(served):
    reply = served[1].post("chat/completions", json=turns("boom"))
    assert reply.status_code == 500 and "private" not in reply.text
    with client(served[0]) as caller:
        assert caller.chat.completions.create(model="any", **HELLO).choices


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "rebound.invalid"}, 400),
        ({"Host": "127.0.0.1.rebound.invalid"}, 400),
        ({"Origin": "http://page.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_a_web_page_cannot_ask(served, headers, status):
    _, http, model = served
    before, reply = len(model.prompts), http.post("chat/completions", json=HELLO, headers=headers)
    assert (reply.status_code, len(model.prompts) - before) == (status, status == 200)
    assert "access-control-allow-origin" not in reply.headers


@contextlib.contextmanager
def begun(url, framing, body=b""):
    """Yields the connection of a request that may not have been sent to its end."""
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=10) as connection:
        connection.sendall(f"{head}\r\n{framing}\r\n\r\n".encode() + body)
        yield connection


def test_too_large_or_too_slow_a_request_is_refused_before_its_end(served, monkeypatch):
    size = api.MAX_BYTES + 1
    for framing, body, status in [
        (f"Content-Length: {size}", b"", b"413"),
        ("Transfer-Encoding: chunked", b"%x\r\n" % size + b" " * size, b"413"),
    ]:
        with begun(served[0], framing, body) as connection:
            assert connection.recv(12).endswith(status)
    monkeypatch.setattr(api, "SECONDS_TO_SEND", 0.05)
    with begun(served[0], "Content-Length: 9") as connection:
        assert connection.recv(12).endswith(b"408")


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_queue_is_bounded_and_a_caller_who_leaves_frees_a_place(served, monkeypatch):
    (url, http, model), body = served, b'{"messages": [{"role": "user", "content": "held"}]}'
    monkeypatch.setattr(api, "MAX_REQUESTS", 1)
    model.go.clear()
    try:
        with begun(url, f"Content-Length: {len(body)}", body):
            until(lambda: model.prompts and model.prompts[-1].endswith("held"))
            reply = http.post("chat/completions", json=HELLO)
            assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
        until(lambda: http.post("chat/completions", json={}).status_code == 400)
    finally:
        model.go.set()


def test_concurrent_episodes_share_a_batch():
    model = Held()
    method, batches = trained.method("sft", model), []
    with contextlib.ExitStack() as resources:
        served = conversations.Conversations(method, {}, resources)
        engine, advance = served._service._engine, served._service._engine.advance
        engine.advance = lambda: (batches.append(len(engine.busy)), advance())[1]
        model.go.clear()
        answers = [served.submit([f"cell {i}"], seed=0) for i in range(8)]
        model.go.set()
        assert {answer.result(10).step.action for answer in answers} == {"right"}
    assert sum(batches) == 8 and len(batches) <= 2


@pytest.mark.parametrize("kept", [0, 2])
def test_an_agent_that_takes_notes_has_them_again_once_it_is_forgotten(kept, monkeypatch):
    """Its notes count its steps, and it says them. The caller takes other actions."""
    monkeypatch.setattr(conversations, "_KEPT_STEPS", kept)
    replies = {
        "notes": lambda text: f"Progress: {'~' * (text.count('~') + 1)}\nNeed: keep",
        "action": lambda text: f"say {text.count('~')}",
    }
    method = vaults.train(vaults.method("evolving_brain", **replies))
    method.asked.clear()
    with contextlib.ExitStack() as resources:
        served, texts = conversations.Conversations(method, {}, resources), ["A red vault."]
        for step in range(1, 7):
            assert served.submit(texts, seed=0).result(10).step.action == f"say {step}"
            texts += "wait", "It stays shut."
    assert len(served._kept) == 2 * kept
    assert len(vaults.prompts(method, "action")) == (11 if kept else 21)


def test_with_a_key_nothing_is_answered_without_it(smoke_run):
    with scripted(smoke_run, KEY) as (url, http, model):
        for headers in {}, {"Authorization": KEY}, {"Authorization": "Bearer é".encode()}:
            assert http.get("models", headers=headers).status_code == 401
        with client(url, KEY[:-1]) as caller, pytest.raises(openai.AuthenticationError):
            caller.chat.completions.create(model="any", **HELLO)
        assert not model.prompts
        with client(url, KEY) as caller:
            named = {"Host": "agent.invalid"}
            assert caller.chat.completions.create(model="any", extra_headers=named, **HELLO).choices


@pytest.mark.parametrize(
    ("listen", "key", "cause"),
    [
        ("0.0.0.0:8000", "", "needs a key"),
        ("[::]:8000", " ", "needs a key"),
        ("192.0.2.1:8000", "", "needs a key"),
        ("0.0.0.0:8000", KEY, "was not opened"),
        ("[::1]:8000", "", "was not opened"),
        ("localhost:8000", "", "was not opened"),
        ("127.0.0.1:8000", "é", "characters"),
        ("agent.invalid:8000", KEY, "an IP address"),
        (":8000", "", "an IP address"),
        ("127.0.0.1:99999", "", "an IP address"),
    ],
)
def test_only_loopback_goes_without_a_key(smoke_run, monkeypatch, capsys, listen, key, cause):
    def no_socket(*_, **__):
        raise OSError("It was not opened.")

    monkeypatch.setattr(socket, "create_server", no_socket)
    monkeypatch.setenv(serve.KEY_VARIABLE, key)
    assert main(["--mode=serve", f"--workdir={smoke_run}", f"--listen={listen}"]) == 2
    assert cause in capsys.readouterr().err
