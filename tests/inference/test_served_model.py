"""Prompting methods on a stand-in for a server."""

import contextlib
import itertools
import json
import signal
import threading

import pytest

from comap_jax import methods
from comap_jax.config import differences, resolve
from comap_jax.core.backends import ServerBackend
from comap_jax.core.harness import Harness, Progress
from comap_jax.errors import Stopped, UserError
from comap_jax.inference.server import REASONING_TOKENS, ServedModel
from comap_jax.training import stopping
from tests import scripted
from tests.servers import DROP, HANG, Response, ScriptedChat, completion, failure, record_pauses

SERVED = {"method.name": "react", "model.name": "scripted", "model.url": "http://127.0.0.1:1/v1"}


def evaluate(server, folder=None, tasks=1, workers=0, **model):
    config = resolve(SERVED, {"model": {"url": server.url, **model}})
    served = Harness(config, scripted.Corridors(workers=workers), ServerBackend(config.model))
    served.progress = Progress(folder and folder / f"evaluation-{tasks}")
    return methods.load("react")(served).evaluate({}, "tuning", served.env.tasks("tuning")[:tasks])


def test_passing_failures_are_retried_and_the_servers_counts_are_the_costs(monkeypatch):
    record_pauses(monkeypatch)
    reply = completion("<think>\nleft?\n</think>\n\nright", prompt_tokens=1000)
    with ScriptedChat([failure(429), failure(500), {"choices": []}, reply]) as server:
        record, (episode,) = evaluate(server)
    assert (episode.success, len(episode.steps), len(server.requests)) == (True, 3, 6)
    costs = record["acting_costs"]
    assert (costs["prompt_tokens"], costs["generated_tokens"], costs["env_faults"]) == (3000, 12, 0)


@pytest.mark.parametrize("fault", [failure(429), failure(500), failure(400), {"choices": []}, DROP])
def test_a_lasting_failure_ends_the_run_and_no_reply_is_paid_for_twice(fault, tmp_path):
    turns, answered = itertools.count(), []

    def script(body):
        if broken and next(turns) >= 10:
            return fault
        answered.append(json.dumps(body))
        return "right"

    with ScriptedChat(script) as server:
        broken = True
        with pytest.raises(OSError, match="The same command goes on"):
            evaluate(server, tmp_path, tasks=6, retries=0)
        broken = False
        resumed = evaluate(server, tmp_path, tasks=8)  # Even with other settings.
        assert len(answered) == len(set(answered)) == 8 * 3
        assert resumed == evaluate(server, tasks=8)


THOUGHT = "Perhaps\nAction: left\nor"
CUT = {"finish_reason": "length"}
THINKERS = {
    "tags": (f"<think>{THOUGHT}</think>right", completion(f"<think>{THOUGHT}", **CUT)),
    "template": (f"{THOUGHT}</think>right", completion(THOUGHT, **CUT)),
    "field": (completion("right", reasoning="So."), completion(None, reasoning=THOUGHT, **CUT)),
    "field unless cut": (completion("right", reasoning="So."), completion(THOUGHT, **CUT)),
    "hidden": ("right", completion("", **CUT)),
}


@pytest.mark.parametrize("kind", THINKERS)
def test_reasoning_gets_room_of_its_own_and_is_never_played(kind):
    whole, cut = THINKERS[kind]
    with ScriptedChat(lambda body: whole if body["max_tokens"] > 500 else cut) as server:
        _, (episode,) = evaluate(server)
        assert [step.action for step in episode.steps] == ["right"] * 3
        limits = [request.body["max_tokens"] for request in server.requests]
        assert limits.count(64) == 1 and limits[-3:] == [64 + REASONING_TOKENS] * 3
    with ScriptedChat(lambda b: whole if "hello" in b["messages"][0]["content"] else cut) as server:
        _, (episode,) = evaluate(server, options='{"max_tokens": 100}')
        assert {step.action for step in episode.steps} == {""}


def test_a_cut_reply_of_a_model_that_does_not_reason_is_played():
    with ScriptedChat([completion("right\nand then", **CUT)]) as server:
        _, (episode,) = evaluate(server)
    assert (episode.success, len(server.requests)) == (True, 3 + 1)


def served_model(server):
    return contextlib.closing(ServedModel(resolve(SERVED, {"model.url": server.url}).model))


@pytest.mark.parametrize("reply", [failure(400, "No temperature."), THINKERS["tags"][1]])
def test_the_greeting_names_the_options_to_change(reply):
    refusal = pytest.raises(UserError, match=r"model\.options")
    with ScriptedChat([reply]) as server, served_model(server) as model, refusal:
        model.greet(64)


def test_closing_does_not_wait_for_a_pause():
    asked, busy = threading.Event(), Response({}, 429, {"Retry-After": 3000})
    with ScriptedChat(lambda _: asked.set() or busy) as server, served_model(server) as model:
        reply = model.ask([{"role": "user", "content": "Go."}], max_tokens=1)
        asked.wait()
    assert "429" in str(reply.exception()) and len(server.requests) == 1


def test_a_silent_server_is_given_up():
    with ScriptedChat([HANG]) as server, pytest.raises(OSError, match="did not reply within"):
        evaluate(server, timeout=0.05, retries=0)


def test_a_stop_keeps_the_replies_that_were_on_their_way(tmp_path, monkeypatch):
    def script(body):
        stopping._received.append(signal.SIGTERM)
        return "right"

    monkeypatch.setattr(stopping, "_received", [])
    with ScriptedChat(script) as server, pytest.raises(Stopped):
        evaluate(server, tmp_path, tasks=8, concurrency=2)
    assert 0 < len(server.requests) == len(list(tmp_path.glob("replies/*.json")))


@pytest.mark.parametrize("workers", [0, 2])
def test_exactly_as_many_requests_are_open_as_allowed(workers):
    trio, open_now, seen = threading.Barrier(3, timeout=30), [], []

    def script(body):
        open_now.append(body)
        seen.append(len(open_now))
        if len(seen) <= 6:
            trio.wait()
        open_now.pop()
        return "right"

    with ScriptedChat(script) as server:
        evaluate(server, tasks=8, workers=workers, concurrency=3, retries=0)
    assert max(seen) == 3


def test_options_add_fields_and_remove_them():
    with ScriptedChat(["right"]) as server:
        evaluate(server, options='{"max_tokens": null, "max_completion_tokens": 900}')
    first, second, _ = (request.body for request in server.requests)
    assert first.pop("seed") != second["seed"]
    assert first == {
        "model": "scripted",
        "messages": second["messages"][:2],
        "temperature": 0.7,
        "top_p": 0.9,
        "max_completion_tokens": 900,
    }


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b"{", b"", "is damaged"), (b":1,", b":7,", "format version 7")]
)
def test_a_kept_reply_that_cannot_be_read_is_named(old, new, message, tmp_path):
    with ScriptedChat(["right"]) as server:
        evaluate(server, tmp_path)
        file = min(tmp_path.glob("replies/*"))
        file.write_bytes(file.read_bytes().replace(old, new, 1))
        with pytest.raises(UserError, match=f"{file.name}.* {message}"):
            evaluate(server, tmp_path, tasks=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"method.name": m}, f"^{m} trains") for m in ("comap", "sft", "iwm", "wkm", "itp_r")),
        ({"method.name": "rap", "prompting.world_model": "trained"}, "^rap trains its world_model"),
        ({"init_from": "runs/a"}, "leave out init_from"),
        ({"model.options": "top_k=3"}, "must be a JSON object"),
        ({"model.options": '{"stream": true}'}, "may not set 'stream'"),
    ],
)
def test_what_a_server_cannot_do_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        resolve(SERVED, settings)


def test_a_server_may_move_but_a_run_may_not_leave_it():
    stored = resolve(SERVED)
    assert not differences(stored, resolve(SERVED, {"model.url": "http://127.0.0.1:2/v1"}))
    assert differences(stored, resolve(SERVED, {"model.url": None}))
