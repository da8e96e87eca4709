"""Forms of records, and what becomes of bad ones, in an environment with plain ids."""

import dataclasses
import json
import random
import sys
from pathlib import Path

import pytest

from comap_jax.data import dataset
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.importing.files import Entry
from comap_jax.data.importing.importer import import_entries
from comap_jax.data.importing.moves import BadRecord
from comap_jax.data.importing.records import read_record
from comap_jax.envs import make_env
from comap_jax.errors import EnvFault, UserError
from tests.envs.agentgym_servers import ScienceWorldServer


@pytest.fixture(scope="module")
def env():
    """Lists fewer tasks than it can play."""
    env = make_env("household")
    env.tasks = lambda split: [f"{split}/{number}" for number in range(50)]
    return env


@pytest.fixture
def record(env, chat):
    def write(task="train/0"):
        episode = demonstrate(env, task, 30)
        turns = zip(*((step.action, step.observation) for step in episode.steps), strict=True)
        return chat(episode.initial_observation, *turns, task_id=task)

    return write


def imported(env, *values):
    return import_entries([Entry("line", n, v) for n, v in enumerate(values, start=1)], env)


def call(command):
    return {"function": {"name": "act", "arguments": json.dumps({"command": command})}}


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def test_a_conversation_regains_its_last_observation_and_keeps_its_thoughts(env, record):
    played = demonstrate(env, "train/0", 30)
    steps = [dataclasses.replace(s, thought=f"Step {n}.") for n, s in enumerate(played.steps)]
    result = imported(env, record())
    assert result.splits() == {"train": [dataclasses.replace(played, steps=tuple(steps))]}
    assert played.success and not list(result.remarks())


def test_our_own_episodes_come_back_unchanged_with_their_mistakes(env):
    played = [demonstrate(env, f"train/{n}", 12, noise=0.5, seed=n) for n in range(30)]
    assert any(env.is_rejection(step.observation) for e in played for step in e.steps)
    assert imported(env, *(e.to_json() for e in played)).splits() == {"train": played}


def test_any_spelling_of_messages_reads_the_same(record):
    rng, plain = random.Random(0), record()
    roles = {"human": ["human", "user", "User", "tool"], "gpt": ["gpt", "assistant", "model"]}

    def respell(message):
        text = message["value"].replace("\n", rng.choice(["\n", "\r\n"]))
        text = text.replace("Observation: ", rng.choice(["", "Observation:\n"]))
        text = text.replace("Action: ", rng.choice(["Action:", "\nAction:\n", "action: "]))
        body = [{"value": text}, {"content": text}, {"content": [{"type": "text", "text": text}]}]
        return {rng.choice(["from", "role"]): rng.choice(roles[message["from"]])} | rng.choice(body)

    for _ in range(50):
        messages = [{"role": "system", "content": "Hi."}, *map(respell, plain["conversations"])]
        read = read_record({"task_id": "train/0", "messages": messages})
        assert (read.opening, read.moves) == (read_record(plain).opening, read_record(plain).moves)


@pytest.mark.parametrize(
    ("reply", "thought", "imitated"),
    [
        ({"content": " look \n"}, None, True),
        ({"content": "Action: look ", "loss": True}, None, True),
        ({"content": "Thought: So. Action: look"}, "So.", True),
        ({"content": "Thought: My Action: none.\nAction: look"}, "My Action: none.", True),
        ({"content": "Thought:\nA\nB\n\nAction:\nlook"}, "A\nB", True),
        ({"content": "<think>\nSo.\n</think>\n\nlook"}, "So.", True),
        ({"content": "Okay, so.</think>look"}, "Okay, so.", True),
        ({"content": "<think>A\nAction: jump? No.</think>look"}, "A\nAction: jump? No.", True),
        ({"content": "<think>A</think>Thought: B\nAction: look"}, "A\nB", True),
        ({"content": "Action: look\n\nThat shows {it}."}, None, True),
        ({"content": "OK, now.\nAction: look", "loss": False}, "OK, now.", False),
        ({"content": "look", "weight": 0}, None, False),
        ({"content": "look", "loss": "false"}, None, False),
        ({"content": "Thought 3: So.\nAction 3: look"}, "So.", True),
        ({"content": "<think>So.</think>\n<action>look</action>"}, "So.", True),
        ({"content": "look", "reasoning_content": "So."}, "So.", True),
        ({"content": [{"type": "thinking", "thinking": "So."}, {"text": "look"}]}, "So.", True),
        ({"content": None, "tool_calls": [call("look")]}, None, True),
        ({"content": "OK, now.", "tool_calls": [call("look")]}, "OK, now.", True),
        ({"role": "function_call", "value": json.dumps(call("look")["function"])}, None, True),
    ],
)
def test_forms_of_a_reply(reply, thought, imitated):
    (move,) = read_record([{"role": "user", "content": "Go."}, {"role": "gpt", **reply}]).moves
    assert (move.action, move.thought, not move.random) == ("look", thought, imitated)


@pytest.mark.parametrize(
    "action",
    [
        'Finish {"final_answer": "By genre. Action: Die Hard"}',
        'find {\n  "a": {"b": "}"}\n}',
        'find\nAction Input: {\n  "a": 1\n}',
        "find({\n  'a': 1\n})",
    ],
)
def test_json_arguments_are_kept_whole(action):
    for reply in action, f"Action: {action}\n\nThat is all.":
        assert [m.action for m in read_record([{"role": "gpt", "content": reply}]).moves] == [
            action
        ]


@pytest.mark.parametrize(
    ("first", "opening", "actions"),
    [
        ({"value": "Got it."}, "Second.", ["look"]),
        ({"value": "I will do my best!", "loss": False}, "Second.", ["look"]),
        ({"value": "<think>Hm.</think>OK"}, "Second.", ["look"]),
        ({"value": "Okay, so.</think>jump"}, "First.", ["jump", "look"]),
        ({"value": "jump", "loss": False}, "First.", ["jump", "look"]),
    ],
)
def test_an_acknowledgement_is_told_from_a_first_action(first, opening, actions):
    user = [{"from": "human", "value": text} for text in ("First.", "Second.")]
    read = read_record(
        [user[0], {"from": "gpt"} | first, user[1], {"from": "gpt", "value": "look"}]
    )
    assert (read.opening, [move.action for move in read.moves]) == (opening, actions)


def test_each_of_several_tool_calls_is_a_move_with_its_own_result():
    blocks = [{"type": "tool_use", "name": "act", "input": {"command": c}} for c in "ab"]
    results = [{"type": "tool_result", "content": text} for text in ("A", [{"text": "B"}])]
    anthropic = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    openai = [{"role": "assistant", "tool_calls": [call("a"), call("b")]}]
    openai += [{"role": "tool", "content": text} for text in "AB"]
    for messages in anthropic, openai:
        moves = read_record(messages).moves
        assert [(move.action, move.observation) for move in moves] == [("a", "A"), ("b", "B")]


def test_a_reply_that_no_task_follows_is_not_dropped():
    replies = ["Okay, jump", "look"]
    read = read_record([{"from": "gpt", "value": reply} for reply in replies])
    assert [move.action for move in read.moves] == replies


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (3, "Expected `object`"),
        ({"text": "look"}, "no `conversations`"),
        ([{"role": "asistant", "content": "look"}], "Did you mean 'assistant'"),
        ([{"role": "assistant"}], "no `content`"),
        ([{"role": "assistant", "content": 3}], r"messages\[0\].content"),
        ([{"role": "assistant", "content": "Thought: Hm."}], "Reply 1 gives no action"),
        ([{"role": "assistant", "content": "<think>Hm.\nAction: look"}], "gives no action"),
        ([{"role": "assistant", "content": "Hm.\nlook"}], "Reply 1 gives no action"),
        ([{"role": "assistant", "content": "Action: "}], "Reply 1 gives no action"),
        ([{"role": "assistant", "content": "look \ud83d"}], "surrogate"),
        ([{"role": "user", "content": "Go."}, {"role": "gpt", "content": "OK"}], "no action"),
        ([{"role": "user", "content": [{"type": "image"}]}], "not text"),
        ([{"role": "assistant", "tool_calls": [{}]}], "names no function"),
        ({"success": "maybe", "steps": []}, "`success` must be"),
        ({"format_version": 2, "steps": []}, "format version 2"),
        ({"steps": [{"acton": "look"}]}, "missing required field `action`"),
    ],
)
def test_a_malformed_record(value, fault):
    with pytest.raises(BadRecord, match=fault):
        read_record(value)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda r: [r.pop("task_id"), r["conversations"][2].update(value="Hi.")], "none reads"),
        (lambda r: r.update(task_id="x", conversations=r["conversations"][3:]), "Unknown house"),
        (lambda r: r.update(task_id="train/6"), "The record begins with"),
        (lambda r: r["conversations"][3].update(value="go to moon 1"), "rejects action 1"),
        (lambda r: r["conversations"][-1].update(value="jump"), "rejects action"),
        (lambda r: r.update(success=True, conversations=r["conversations"][:4]), "says that it"),
    ],
)
def test_a_record_that_the_game_contradicts(env, record, edit, fault):
    edit(value := record())
    (bad,) = imported(env, value).bad
    assert fault in bad.fault


def test_a_mistake_in_a_record_is_neither_mended_nor_imitated(env, record):
    value = record()
    mistake = value["conversations"][3]["value"].rpartition(": ")[2].upper()
    turns = [{"from": "gpt", "value": mistake}, {"from": "human", "value": "That does not work."}]
    value["conversations"][3:3] = turns
    (episode,) = imported(env, value).splits()["train"]
    assert episode.success and episode.steps[0].action == mistake
    assert [step for step in episode.steps if step.random] == [episode.steps[0]]


def test_whatever_differs_from_the_record_is_remarked(env, record):
    short, long, edited = record(), record(), record()
    del short["conversations"][4:]
    long["conversations"].append({"from": "gpt", "value": "look"})
    edited["conversations"][4]["value"] = "A dragon."
    result = imported(env, short, long, edited, record("train/50"))
    assert list(result.remarks()) == [
        "Not won, and not imitated: 1 (line 1).",
        "Won early, and cut there: 1 (line 2).",
        "Recorded with other observations than the game gives: 1 (line 3).",
        "Set aside as unlisted, and not trained on: 1 (line 4).",
    ]
    assert result.splits()["train"][1:] == imported(env, record()).splits()["train"] * 2


def test_a_training_task_that_is_also_evaluated_is_set_aside(env, record, monkeypatch):
    monkeypatch.setattr(env, "tasks", lambda split: ["train/0"])
    assert list(imported(env, record()).splits()) == ["tuning"]


def test_nothing_that_a_record_says_is_dropped_without_a_word(env, record):
    talkative = record() | {"model": "m", "absent": None, "reward": 0.5, "task_id": "run 7"}
    talkative["conversations"][3]["value"] += "\nAction: look"
    talkative["conversations"][4:4] = [talkative["conversations"][4] | {"seconds": 3}]
    talkative["conversations"].insert(0, {"from": "system", "value": "Hi."})
    result = imported(env, talkative, record() | {"success": "False", "model": "m"})
    assert list(result.remarks()) == [
        "Recorded with another reward than the game gives: 1 (line 1).",
        "Recorded with another `task_id` than the game has: 1 (line 1).",
        "Won, but recorded as lost, and so not imitated: 1 (line 2).",
        "Not read, in so many records: 'conversations.seconds' (1), 'model' (2), second "
        "observations of one action (1), system messages (1), text after an action (1).",
    ]
    found, disowned = result.splits()["train"]
    assert found == imported(env, record()).splits()["train"][0]
    assert all(step.random for step in disowned.steps)


@pytest.mark.parametrize("split", ["all", "../x"])
def test_a_split_whose_name_tfds_cannot_take_is_renamed(env, record, monkeypatch, split):
    monkeypatch.setattr(env, "splits", (split,))
    monkeypatch.setattr(env, "tasks", lambda split: ["train/0"])
    assert list(imported(env, record()).splits()) == ["held_out"]


def test_every_game_is_closed_and_a_fault_is_no_bad_record(env, record, monkeypatch):
    records = [record(), record() | {"task_id": "train/6"}, record("train/1")]
    start, faults, open_games = env.start, [EnvFault("down")], set()

    def tracked(task):
        if faults:
            raise faults.pop()
        open_games.add(game := start(task))
        game.close = lambda: open_games.remove(game)
        return game

    monkeypatch.setattr(env, "start", tracked)
    monkeypatch.setattr(env, "workers", 2)
    result = imported(env, *records)
    assert [good.entry.number for good in result.good] == [1, 3] and not open_games
    faults += [EnvFault("down")] * 2
    with pytest.raises(EnvFault):
        imported(env, records[0])


@pytest.mark.parametrize("method", ["start", "step"])
def test_a_mistake_of_the_environment_is_no_bad_record(env, record, monkeypatch, method):
    def fail(*_):
        raise UserError("Wrong key.")

    value = record()
    monkeypatch.setattr(env if method == "start" else type(env.start("train/0")), method, fail)
    with pytest.raises(UserError, match="Wrong key"):
        imported(env, value)


def test_bad_records_stop_the_build_or_are_each_listed(record, build, refuse, tmp_path):
    good, held = as_lines([record()]), as_lines([record("valid_unseen/3")])
    source = (good[:99] + "\n\n" + good + "{}\n" * 12 + held + "null").encode()
    message = refuse(source)
    assert "Bad records: 14 of 16" in message
    assert f"{tmp_path}/source, line 1: It is not JSON" in message
    assert "line 12: It has no" in message and "And lines 13-15, 17." in message

    built = build(source, "--skip_bad")
    skipped = dataset.read_metadata(built.folder).skipped
    assert [int(line.split()[1][:-1]) for line in skipped] == [1, *range(4, 16), 17]
    assert all(line in built.printed for line in skipped)
    assert "Set aside as valid_unseen, and not trained on: 1 (line 16)." in built.printed
    assert [episode.task_id for episode in built.episodes("train")] == ["train/0"]
    assert "1 of 1" in refuse(b"{}", "--skip_bad")


def test_an_environment_of_your_own(build, refuse, chat, monkeypatch, request):
    request.addfinalizer(lambda: sys.modules.pop("switchboard"))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    flag = "--config.env.name=switchboard:Switchboard"
    flips = ["flip blue", "flip white"], ["Lit: blue.", "Lit: blue white."]
    records = [chat("Light blue and white.", *flips, task_id="train/0")]
    records.append({"task_id": "train/0", "steps": [{"action": action} for action in flips[0]]})
    for episode in (episodes := build(records, flag).episodes()):
        assert episode.success and [step.observation for step in episode.steps] == flips[1]
    assert len(episodes) == 2
    assert "no expert. Give your own episodes with --source" in refuse(None, flag)


def test_an_agentgym_server_takes_its_index(build):
    with ScienceWorldServer() as server:
        flags = "name=agentgym", "game=scienceworld", f"url={server.url}"
        source = [{"task_id": 0, "steps": [{"action": "score 100"}]}]
        (episode,) = build(source, *(f"--config.env.{flag}" for flag in flags)).episodes()
    assert (episode.task_id, episode.success) == ("0", True)


def test_the_configs_own_demonstrations_are_the_default_source(record, build, tmp_path):
    (path := tmp_path / "mine.jsonl").write_text(as_lines([record()]))
    assert len(build(None, f"--config.data.demonstrations={path}").episodes()) == 1
