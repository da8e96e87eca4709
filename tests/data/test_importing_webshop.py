"""Episodes of the original WebShop, in the forms of ETO and AgentTraj."""

import gzip
import json
import re

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def golden(shared_data):
    with gzip.open(shared_data / "webshop/golden_episodes.jsonl.gz", "rt") as lines:
        episodes = [e for e in map(json.loads, lines) if e["goal_set"] == "synthetic"]
    for episode in episodes:  # The original goes on after a purchase.
        ends = [number for number, step in enumerate(episode["steps"]) if step["done"]]
        del episode["steps"][min(ends, default=len(episode["steps"])) + 1 :]
    bought = (episode for episode in episodes if episode["steps"][-1]["done"])
    return [episode for episode in bought if all(s["action"] for s in episode["steps"][1:])]


@pytest.fixture
def shop(shared_data, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    keys = "name=webshop", "scheme=upstream", f"data_dir={shared_data / 'webshop'}"
    return [f"--config.env.{key}" for key in keys]


@pytest.fixture
def record(chat):
    def write(episode, **keys):
        first, *steps = episode["steps"]
        turns = ([step[key] for step in steps] for key in ("action", "observation"))
        return chat(first["observation"], *turns, **keys)

    return write


def test_purchases_regain_their_receipts_and_rewards(build, shop, golden, record):
    keys = (lambda n: {"id": n}), (lambda n: {"item_id": f"webshop_{n}"}), (lambda n: {})
    built = build([record(e, **keys[i % 3](e["goal_index"])) for i, e in enumerate(golden)], *shop)
    found = [(int(e.task_id), e.reward, e.steps[-1].observation) for e in built.episodes()]
    expected = [(e["goal_index"], e["reward"], e["steps"][-1]["observation"]) for e in golden]
    assert sorted(found) == sorted(expected)
    assert {e.task_id for e in built.episodes("test")} == {str(n) for n, *_ in expected if n < 500}
    assert "Set aside as test" in built.printed


def test_the_price_limit_may_differ_but_not_the_goal_or_the_product(build, shop, golden, record):
    episode = golden[0]
    text = json.dumps(record(episode, id=episode["goal_index"]))
    records = [
        json.loads(re.sub(r"lower than \d+", "lower than 990", text)),
        record(episode, id=0),
        json.loads(re.sub(r"(?i)click\[b\w{9}\]", "click[b000000000]", text)),
    ]
    built = build(records, *shop, "--skip_bad")
    (kept,) = built.episodes()
    assert kept.initial_observation == episode["steps"][0]["observation"]
    assert "line 2: As task '0': The record begins with" in built.printed
    assert re.search(r"line 3: .* rejects action 2, 'click\[b000000000\]'", built.printed)
