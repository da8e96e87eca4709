"""Whatever a file of trajectories holds, it gives episodes, or an error that says where."""

import json
import math
import random

import pytest

from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import MAX_BYTES, Step, read_episodes
from comap_jax.data.importing import files, formats
from comap_jax.data.importing.admission import training_episodes
from comap_jax.data.importing.importer import import_entries
from comap_jax.data.importing.records import Keys
from comap_jax.envs import make_env
from comap_jax.errors import UserError
from tests import scripted
from tests.mutations import dumps, is_text, mutated_value, saved

WORDS = "Action:", "\nThought:", "<think>", "</think>", "Observation:", "OK", "Your task is to: "
LONG = 300_000
"""A pattern that backtracks takes many minutes on this many characters."""


def made_up(env):
    """An episode of ours, and the same as a conversation with every optional key."""
    episode = demonstrate(env, "train/0", 4, noise=0.3)
    messages = [{"role": "user", "content": [{"text": episode.initial_observation}]}]
    for step in episode.steps:
        reply = f"Thought: So.\nAction: {step.action}"
        messages.append({"from": "gpt", "value": reply, "loss": True, "weight": 1.0})
        messages.append({"role": "tool", "content": f"Observation: {step.observation}"})
    keys = {"task_id": "train/0", "id": 1, "item_id": "a", "game_file": "b", "success": False}
    return [episode.to_json(), keys | {"messages": messages}]


def write(rng, records, path, as_list):
    """The last of two records is mutated."""
    values = [rng.choice(records), mutated_value(rng, rng.choice(records), WORDS)]
    text = dumps(values, indent=1) if as_list else "\n".join(map(dumps, values))
    path.write_bytes(saved(rng, text))


def fuzz_import(env, records, path, seed):
    rng = random.Random(seed)
    write(rng, records, path, as_list=rng.random() < 0.5)
    try:
        entries = files.read_entries(path)
    except UserError as error:
        assert str(path) in str(error)
        return "refused"
    imported = import_entries(entries, env)
    assert len(imported.good) + len(imported.bad) == len(entries)
    for good in imported.good:
        assert is_text(json.dumps(good.replay.episode.to_json(), ensure_ascii=False))
    for bad in map(str, imported.bad):
        assert bad.startswith(("line ", "record ")) and is_text(bad) and len(bad) < 2000
    return "bad" if imported.bad else "good"


def fuzz_episodes(env, records, path, seed):
    write(random.Random(seed), records, path, as_list=False)
    try:
        episodes = training_episodes(path, env)
    except UserError as error:
        assert str(path) in str(error)
        return "refused"
    for episode in episodes:
        texts = [text for step in episode.steps for text in (step.action, step.observation)]
        assert all(map(is_text, [episode.initial_observation, *texts]))
        assert isinstance(episode.task_id, str) and math.isfinite(episode.reward)
    return "good"


@pytest.fixture(scope="module")
def env():
    env = make_env("household")
    env.tasks = lambda split: [f"{split}/0"]
    return env


def test_a_mutated_source_is_imported_or_refused(env, tmp_path):
    records = made_up(env)
    outcomes = {fuzz_import(env, records, tmp_path / "f", seed) for seed in range(120)}
    assert outcomes == {"good", "bad", "refused"}


def test_so_are_mutations_of_published_records(shared_data, alfworld_data, tmp_path):
    folder = shared_data / "trajectories"
    records = [
        r for path in sorted(folder.glob("eto_*.json")) for r in json.loads(path.read_text())
    ]
    env = make_env("alfworld", data_dir=alfworld_data)
    trial = next(r["game_file"] for r in records if "game_file" in r).partition("json_2.1.1/")[2]
    env.tasks = lambda split: [trial] if split == "train" else []
    outcomes = {fuzz_import(env, records, tmp_path / "f", seed) for seed in range(80)}
    assert outcomes == {"good", "bad", "refused"}


def test_a_mutated_file_of_episodes_is_read_or_refused(env, tmp_path):
    records = made_up(env)
    outcomes = {fuzz_episodes(env, records, tmp_path / "f", seed) for seed in range(400)}
    assert outcomes == {"good", "refused"}


def test_a_lone_surrogate_in_a_demonstration_is_replaced(env, tmp_path, capsys):
    episode = made_up(env)[0] | {"success": True}
    opening = episode["initial_observation"]
    episode["initial_observation"] += "\ud83d"
    episode["steps"] = [{"action": "b\ud83d", "observation": "\udc00🙂", "thought": "\ud83d"}]
    (path := tmp_path / "f").write_text(dumps(episode))
    (read,) = training_episodes(path, env)
    assert (read.initial_observation, read.steps) == (opening + "?", (Step("b?", "?🙂", "?"),))
    assert "lone surrogates" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["a" * LONG, "a-" * 30_000], ids=range(2))
def test_a_long_path_names_no_game(path):
    keys = Keys(game_file=path)
    assert formats.Alfworld(scripted.Corridors()).named(keys) == []


def test_a_long_instruction_is_read():
    statement, gap = formats.WebShop(scripted.Corridors()).statement, " " * LONG
    assert statement(f"Instruction: [SEP] a{gap}mug [SEP] Search") == "a mug"
    assert not statement(f"Instruction:{gap}")


@pytest.mark.parametrize("read", [files.read_entries, read_episodes])
def test_a_file_past_the_limit_is_refused(tmp_path, read):
    with (path := tmp_path / "f").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UserError, match=f"{path} is larger than the limit of 2 GiB"):
        read(path)
