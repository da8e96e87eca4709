"""tau-bench against the official tools' replies and the authors' logged episodes."""

import collections
import itertools
import json
import random
import shutil
from types import SimpleNamespace

import pytest

from comap_jax.data.tasks import fixed_subset
from comap_jax.envs import make_env
from comap_jax.envs.tau_bench.customer import STOP
from comap_jax.errors import SURROGATE, UserError
from comap_jax.evaluation.comparison import intervals
from comap_jax.evaluation.metrics import wilson_interval
from tests.envs.conformance import Conformance
from tests.runs import lines
from tests.servers import ScriptedChat

TRANSFER = 'transfer_to_human_agents {"summary": ""}'


@pytest.fixture(scope="module")
def domains(tau_bench_data):
    names = "retail", "airline"
    return {name: make_env("tau_bench", data_dir=tau_bench_data, game=name) for name in names}


@pytest.fixture(params=["retail", "airline"])
def env(domains, request):
    return domains[request.param]


def say(text):
    return f"respond {json.dumps({'content': text})}"


class TestConformance(Conformance):
    def actions(self, env, task):
        gold = env._tasks[task].actions
        return [say("Sure?"), *(f"{a.name} {json.dumps(a.kwargs)}" for a in gold), say("Goodbye.")]


@pytest.mark.parametrize("name", ["retail", "airline"])
def test_gold_actions_give_the_official_replies_and_records(domains, tau_bench_data, name):
    env = domains[name]
    for task in lines(tau_bench_data / name / "test.jsonl"):
        game = env.start(f"test/{task['index']}")
        for action, reply in zip(task["actions"], task["gold_replies"], strict=True):
            sent = env.command(f"{action['name']} {json.dumps(action['kwargs'])}")
            assert game.step(sent).observation == reply, (task["index"], sent)
        assert game.database.changes() == {
            (table, key): json.dumps(record, sort_keys=True)
            for table, records in task["gold_changes"].items()
            for key, record in records.items()
        }
        assert game.step(say(" ".join([*task["outputs"], "Goodbye."]))).success


def test_the_logged_episodes_get_their_rewards_and_pass_k(domains, tau_bench_data, monkeypatch):
    env, differing, played = domains["airline"], collections.Counter(), []
    for episode in lines(tau_bench_data / "airline/gpt4o_episodes.jsonl"):
        messages, reward = episode["messages"], 0.0
        said = iter([m["content"] for m in messages if m["role"] == "user"])
        monkeypatch.setattr(env, "_customer", lambda *_, said=said: next(said))
        game = env.start(f"test/{episode['task_id']}")
        for message, reply in itertools.pairwise(messages):
            if message["role"] == "assistant":
                call = (message.get("tool_calls") or [{}])[0].get("function")
                action = f"{call['name']} {call['arguments']}" if call else say(message["content"])
                outcome = game.step(env.command(action))
                differing[action.split()[0]] += outcome.observation != reply["content"]
                reward += outcome.reward
        assert reward == episode["reward"], (episode["task_id"], episode["trial"])
        task = f"test/{episode['task_id']}#{episode['trial']}"
        played.append(SimpleNamespace(task_id=task, reward=reward))
    assert len(played) == 200
    assert +differing == {"get_user_details": 120}  # The data was edited after the logs.
    published = {"pass^1": 0.420, "pass^2": 0.273, "pass^3": 0.220, "pass^4": 0.200}
    expected = published | {"do_nothing_success_rate": 19 / 50}
    assert env.figures(played, None) == pytest.approx(expected, abs=0.0005)


@pytest.mark.parametrize(("name", "wins"), [("retail", 7), ("airline", 19)])
def test_doing_nothing_wins_some_tasks(domains, name, wins):
    env = domains[name]
    assert sum(env.start(task).step(TRANSFER).success for task in env.tasks("test")) == wins


def test_repeating_an_outcome_does_not_narrow_its_interval():
    won = {f"test/{n}#{trial}": n < 20 for n in range(50) for trial in range(4)}
    ends = intervals.of_trials(won, "#")["success_ci95"]
    assert ends == pytest.approx(wilson_interval(20, 50), abs=0.005)
    lost = intervals.of_trials(dict.fromkeys(won, False), "#")["success_ci95"]
    assert lost == pytest.approx(wilson_interval(0, 50))
    unrelated = {task: int(task[-1]) < 2 for task in won} | {"test/0#0": False, "test/1#3": True}
    ends = intervals.of_trials(unrelated, "#")["success_ci95"]
    assert ends == pytest.approx(wilson_interval(100, 200))


def test_a_limit_on_episodes_keeps_pass_k(domains):
    env = domains["airline"]
    tasks = [task + trial for task in env.tasks("test") for trial in ("", "#2", "#3", "#4")]
    chosen = fixed_subset(tasks, 10, env.trial_mark)
    assert len({task.partition("#")[0] for task in chosen}) == 3
    assert env.figures([SimpleNamespace(task_id=t, reward=1) for t in chosen], None)["pass^4"] == 1


def test_the_airline_trains_on_other_customers_than_it_tests(domains):
    env = domains["airline"]
    users = {split: {env._tasks[t].user_id for t in env.tasks(split)} for split in env.splits}
    assert not (users["train"] | users["tuning"]) & users["test"]
    assert {env.start(t).step(TRANSFER).success for t in env.tasks("tuning")} == {True, False}


def test_odd_arguments_are_errors_that_change_nothing(env):
    rng, game = random.Random(0), env.start("test/0")
    gold = [action for task in env.domain.tasks["test"] for action in task.actions if action.kwargs]
    odd = None, -1, 1e308, "", "9**9**9", "1/0", "(" * 400, "\ud800", [], [[]], [{}], {"a": 1}
    for action in rng.choices(gold, k=300):
        arguments = action.kwargs | {rng.choice([*action.kwargs, "db"]): rng.choice(odd)}
        fork = game.fork()
        seen = fork.step(f"{action.name} {json.dumps(arguments)}").observation
        assert not SURROGATE.search(seen)
        assert not (env.is_rejection(seen) and fork.database.changes())
    assert not game.database.changes()


def test_a_simulated_customer_is_asked_once_for_each_dialogue(tau_bench_data, tmp_path):
    with ScriptedChat(["Hi.", "Yes.", STOP, "Hi again."]) as server:
        options = {"simulator_url": server.url, "simulator_model": "scripted", "trials": 2}
        env = make_env("tau_bench", data_dir=tau_bench_data, cache_dir=tmp_path, **options)
        assert env.tasks("test")[:3] == ["test/0", "test/0#2", "test/1"]
        for _ in range(2):
            game = env.start("test/0")
            assert game.fork().step(say("Sure?")) == game.step(say("Sure?"))
            assert game.step(say("Done.")).done
        assert env.start("test/0#2").observation == "Hi again."
        env.close()
    system, *turns = server.requests[2].body["messages"]
    assert (
        len(server.requests) == 4 and env.domain.tasks["test"][0].instruction in system["content"]
    )
    assert [(m["role"], m["content"]) for m in turns[1:3]] == [
        ("assistant", "Hi."),
        ("user", "Sure?"),
    ]


def test_a_checkout_is_read_without_running_it(domains, tau_bench_data, tmp_path):
    ours, folder = domains["airline"], tmp_path / "tau_bench/envs/airline"
    shutil.copytree(tau_bench_data / "airline", folder / "data")
    shutil.copy(folder / "data/wiki.md", folder)
    (folder / "tools").mkdir()
    for schema in ours.domain.schemas:
        source = f"raise SystemExit\nclass T(Tool):\n  def get_info():\n    return {schema!r}\n"
        (folder / "tools" / f"{schema['function']['name']}.py").write_text(source)
    (folder / "tasks_test.py").write_text(
        f"raise SystemExit\nTASKS = {ours.domain.tasks['test']!r}"
    )
    theirs = make_env("tau_bench", data_dir=tmp_path, game="airline")
    assert (theirs.instruction, theirs.fingerprint()) == (ours.instruction, ours.fingerprint())


def test_missing_data_says_where_to_get_it(tmp_path):
    for options in {}, {"data_dir": tmp_path}:
        with pytest.raises(UserError, match=r"github\.com/sierra-research/tau-bench"):
            make_env("tau_bench", **options)
