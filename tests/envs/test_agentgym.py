"""AgentGym's protocols, over real HTTP, against stand-ins."""

import concurrent.futures
import contextlib
import gzip
import importlib.resources
import itertools
import json
import threading
import types

import pytest

from comap_jax.data.demonstrations import play_by
from comap_jax.data.episodes import Step
from comap_jax.envs import Outcome, make_env
from comap_jax.envs.agentgym.scienceworld import TASKS
from comap_jax.errors import EnvFault, UserError
from comap_jax.main import main
from tests.envs.agentgym_servers import (
    NOT_FOUND,
    AlfworldServer,
    ScienceWorldServer,
    WebShopServer,
)
from tests.envs.conformance import Conformance
from tests.runs import SMOKE, results
from tests.servers import DROP, HANG, Response


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def to(server, game="scienceworld", **options):
            env = make_env("agentgym", url=stack.enter_context(server).url, game=game, **options)
            return stack.enter_context(contextlib.closing(env))

        yield to


@pytest.fixture
def server():
    return ScienceWorldServer()


@pytest.fixture
def env(connect, server):
    return connect(server)


@pytest.fixture(scope="module")
def shop(shared_data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        with contextlib.closing(make_env("webshop", data_dir=shared_data / "webshop")) as env:
            yield env


def follow(env, task, engine, engine_task):
    """Plays a served task as the expert of the engine behind the server does."""
    own = engine.start(engine_task)

    def choose(_):
        own.step(action := own.expert_action())
        return Step(env.command(action), "")

    return play_by(env, task, 40, choose)


class TestScienceWorld(Conformance):
    def actions(self, env, task):
        return ["score 10", "look around", "score 100"]


class TestAlfworld(Conformance):
    @pytest.fixture
    def env(self, connect, copy_game, small_game, tmp_path):
        copy_game()
        engine = make_env("alfworld", data_dir=tmp_path)
        return connect(AlfworldServer(engine, [small_game]), "alfworld")


class TestWebShop(Conformance):
    @pytest.fixture
    def env(self, connect, shop):
        return connect(WebShopServer(shop), "webshop")


@pytest.mark.parametrize("new_grammar", [False, True])
def test_one_winning_plan_wins_on_either_release_of_alfworld(
    connect, copy_game, regenerate, tmp_path, solve, new_grammar
):
    task = "valid_unseen/pick_and_place_simple-Mug-None-Desk-308/trial_T20190908_125200_737896"
    copy_game(task)
    plan = solve(make_env("alfworld", data_dir=tmp_path).start(task))
    if new_grammar:
        copy_game(task, regenerate)
    server = AlfworldServer(make_env("alfworld", data_dir=tmp_path), [task])
    env = connect(server, "alfworld")
    game = env.start("2619")
    outcomes = [game.step(env.command(action)) for action in plan]
    assert [(o.reward, o.success) for o in outcomes[-2:]] == [(0.0, False), (1.0, True)]
    assert server.bodies("/step")[-1]["action"].startswith("move" if new_grammar else "put")
    assert ("move O to R" in env.instruction) == new_grammar


def test_webshop_gives_the_golden_pages_and_only_a_full_reward_succeeds(connect, shop, shared_data):
    with gzip.open(shared_data / "webshop/golden_episodes.jsonl.gz", "rt") as file:
        episodes = [json.loads(line) for line in itertools.islice(file, 0, 140, 10)]
    env, rewards = connect(WebShopServer(shop), "webshop"), set()
    for episode in (episode for episode in episodes if episode["goal_set"] == "synthetic"):
        opening, *steps = episode["steps"]
        with contextlib.closing(env.start(str(episode["goal_index"]))) as game:
            assert game.observation == opening["observation"]
            for step in steps:
                before, outcome = game.observation, game.step(step["action"])
                assert outcome == Outcome(
                    step["observation"], step["reward"], step["done"], step["reward"] == 1
                )
                seen = before, step["action"], outcome.observation
                assert env.rejects(*seen) == shop.rejects(*seen)
                rewards.add(outcome.reward)
                if outcome.done:
                    break
    assert rewards > {0, 1}
    assert env.counts()["handles"] == 1


def test_webshop_lists_the_actions_that_the_built_in_one_does(connect, shop):
    served, own = connect(WebShopServer(shop), "webshop").start("2000"), shop.start("2000")
    for _ in range(3):
        assert served.admissible_actions() == own.admissible_actions()
        action = own.expert_action()
        assert served.step(action) == own.step(action)


@pytest.mark.parametrize(
    ("actions", "reward", "success"),
    [
        (["score 30", "score 20", "score 100"], 1.0, True),
        (["score 99", *["wait"] * 10], 0.99, False),
        (["score 40", "score -100"], 0.4, False),
    ],
)
def test_only_a_score_of_100_succeeds(connect, server, actions, reward, success):
    game = connect(server, scheme="upstream").start("0")
    assert game.observation == "Your task is boil 0.\nYou see: a cup, a pot"
    outcomes = [game.step(action) for action in [*actions, "score 100"]]
    assert sum(outcome.reward for outcome in outcomes) == pytest.approx(reward)
    assert [(o.done, o.success) for o in outcomes[-2:]] == [(True, success)] * 2
    assert [body["action"] for body in server.bodies("/step")] == actions


@pytest.mark.parametrize(("turns", "waits"), [(None, 7), (60, 4), (101, 0)])
def test_waiting_never_costs_the_agent_a_turn(connect, server, turns, waits):
    env = connect(server, max_steps=turns)
    game = env.start("0")
    plan = ["WAIT"] * 10 + ["wait1"] * 5 + ["score 1"] * (env.max_steps - 16)
    outcomes = [game.step(action) for action in plan]
    assert not any(outcome.done for outcome in outcomes)
    assert [env.is_rejection(o.observation) for o in outcomes[:10]].count(False) == waits
    assert game.step("score 100").success


def test_more_turns_than_the_server_has_ticks_are_refused(connect, server):
    with pytest.raises(UserError, match="cannot play 102 turns"):
        connect(server, max_steps=102).check("train")


def test_tasks_have_the_names_and_types_of_the_built_in_ones(connect, alfworld, env):
    tasks = alfworld.tasks("valid_seen")[::10]
    server = AlfworldServer(alfworld, tasks)
    served, indices = connect(server, "alfworld"), list(map(str, range(len(tasks))))
    kinds = list(map(served.type_of_task, indices))
    assert kinds == list(map(alfworld.type_of_task, tasks)) and len(set(kinds)) == 6
    assert [f"valid_seen/{served.name_of(index)}" for index in indices] == tasks
    assert len(server.bodies("/reset")) == len(tasks)
    assert (env.name_of("31"), env.type_of_task("31")) == ("melt/1", "melt")


def test_webshop_has_the_built_in_splits_by_product(connect, shop):
    env = connect(WebShopServer(shop), "webshop")
    env.check("test")
    assert {s: env.tasks(s) for s in env.splits} == {s: shop.tasks(s) for s in shop.splits}


def test_a_webshop_with_other_goals_needs_its_own_splits(connect, shop):
    other = types.SimpleNamespace(start=lambda _: shop.start("1"))
    with pytest.raises(UserError, match="would share products"):
        connect(WebShopServer(other), "webshop").check("test")


def test_scienceworld_offers_doors_since_the_server_cannot_teleport(env):
    assert "open door to P" in env.instruction and "teleport" not in env.instruction
    assert env.command(" Open Door to kitchen.") == "open door to kitchen"


def test_scienceworld_is_numbered_as_its_package_lists_it():
    pytest.importorskip("scienceworld")
    listed = json.loads((importlib.resources.files("scienceworld") / "tasks.json").read_text())
    left_out = "5-", "9-", "10-"
    names = [task["task_name"] for task in listed if not task["task_id"].startswith(left_out)]
    assert list(dict.fromkeys(task.name for task in TASKS)) == names


def test_a_server_that_numbers_its_tasks_otherwise_needs_its_own_splits(connect):
    shifted = [task for task in TASKS if task.name != "measure-melting-point-unknown-substance"]
    with pytest.raises(UserError, match=r"task 1096 is power-component/0, not measure-melting"):
        connect(ScienceWorldServer(tasks=shifted)).start("1096")
    env = connect(ScienceWorldServer(tasks=shifted), splits={"train": [9, 10], "test": [1096]})
    assert env.splits == ("train", "test", "tuning")
    assert env.start("1096").observation.startswith("Your task is power-component 0.")


@pytest.mark.parametrize(
    ("game", "steps", "sizes"),
    [
        ("alfworld", 30, {"train": 2220, "tuning": 200, "test": 200}),
        ("scienceworld", 30, {"train": 2097, "tuning": 215, "dev": 1156, "test": 1171}),
        ("webshop", 10, {"train": 4910, "tuning": 500, "dev": 1000, "test": 500}),
    ],
)
def test_the_usual_splits_divide_all_of_the_servers_tasks(connect, server, game, steps, sizes):
    env = connect(server, game, scheme="upstream")
    assert (env.max_steps, {split: len(env.tasks(split)) for split in env.splits}) == (steps, sizes)
    indices = sorted(int(task) for split in env.splits for task in env.tasks(split))
    assert indices == list(range(sum(sizes.values())))
    assert not server.requests


MISHAPS = [
    (Response(b"Internal Server Error", 500), "HTTP 500: 'Internal Server Error'"),
    (Response({"detail": "busy"}, 503, {"Retry-After": 0}), "HTTP 503: .*busy"),
    (Response(None, 307, {"Location": "/step"}), "HTTP 307"),
    ({"error": "The JVM died."}, "HTTP 200: .*The JVM died"),
    ({"observation": "Hm."}, "missing required field"),
    (Response(b"<html>\xff"), "strange reply .*<html>"),
    (DROP, "got no reply: RemoteProtocolError"),
    (HANG, "got no reply: ReadTimeout"),
]


@pytest.mark.parametrize(("mishap", "message"), MISHAPS)
def test_a_failed_step_is_a_fault_and_is_never_sent_again(connect, server, mishap, message):
    env = connect(server, timeout=1 if mishap is HANG else 60)
    game = env.start("0")
    server.mishaps["/step"].append(mishap)
    with pytest.raises(EnvFault, match=f"POST {server.url}/step with .*score 5.*{message}"):
        game.step("score 5")
    with pytest.raises(EnvFault, match="given up"):
        game.step("score 5")
    game.close()
    assert server.bodies("/step") == [{"id": 0, "action": "score 5"}]

    assert env.start("0").step("score 7").reward == 0.07
    assert server.bodies("/step")[-1]["id"] == 1
    assert env.counts()["server_faults"] == 1


@pytest.mark.parametrize("route", ["/create", "/reset"])
@pytest.mark.parametrize(("mishap", "message"), MISHAPS[:-1])
def test_a_failed_start_is_a_fault(env, server, route, mishap, message):
    server.mishaps[route].append(mishap)
    with pytest.raises(EnvFault, match=f"POST {server.url}{route} .*{message}"):
        env.start("0")
    assert len(server.bodies(route)) == 1


def test_a_wrong_game_or_a_stopped_server_is_named_before_a_run(connect, server):
    for game in "alfworld", "webshop":
        with pytest.raises(UserError, match=r"is env.game what it plays"):
            connect(ScienceWorldServer(), game).check("train")
    env = connect(server)
    server.close()
    with pytest.raises(EnvFault, match=f"running at .* {server.url}/create .* ConnectError"):
        env.check("train")


@pytest.mark.parametrize(("mishap", "message"), [MISHAPS[i] for i in (0, 1, 3, 5, 6)])
def test_a_server_that_fails_at_the_start_is_no_mistake_of_the_user(env, server, mishap, message):
    server.mishaps["/create"] += [mishap] * 9
    with pytest.raises(EnvFault, match=message):
        env.check("train")


def test_the_first_and_the_last_task_may_be_broken(connect, alfworld):
    server = AlfworldServer(alfworld, alfworld.tasks("valid_seen")[:1])
    server.tasks[0] = server.tasks[2619] = "absent"
    env = connect(server, "alfworld", splits={"train": [0, 1], "tuning": [2], "test": [9, 2619]})
    for split in env.splits:
        env.check(split)
    assert "put O in/on R" in env.instruction
    assert env.type_of_task("2619") is None


def test_a_server_with_too_few_tasks_is_named_before_a_run(connect):
    with pytest.raises(UserError, match="index out of range"):
        connect(ScienceWorldServer(tasks=TASKS[:100])).check("test")


def test_episodes_and_all_their_forks_share_two_handles(env, server):
    for task in env.tasks("train")[:3]:
        with contextlib.closing(env.start(task)) as game:
            for score in 1, 2:
                with contextlib.closing(game.fork()) as fork:
                    fork.step("score 100")
                game.step(f"score {score}")
    assert env.counts() == {"handles": 2, "server_faults": 0, "replays": 6, "diverged_replays": 0}
    env.close()
    assert not server.games


def test_a_fork_diverges_by_what_is_listed_and_not_by_its_order(env, server):
    for things, diverged in (["a pot", "a cup"], 0), (["a bee"], 1):
        game = env.start("0")
        server.games[server.bodies("/reset")[-1]["id"]].things = things
        game.step("look around")
        game.fork().step("score 1")
        assert env.counts()["diverged_replays"] == diverged


def test_an_idle_handle_that_has_died_is_replaced(env, server):
    games = [env.start(task) for task in "012"]
    for game in games:
        game.close()
    server.games.clear()  # As after a restart.
    server.numbers = itertools.count()
    games = [env.start(task) for task in "012"]
    assert [game.step("score 5").reward for game in games] == [0.05] * 3
    assert len({body["id"] for body in server.bodies("/step")}) == 3


def test_a_handle_that_is_in_use_is_not_taken_again(env, server):
    game = env.start("0")
    server.mishaps["/create"].append({"id": 0})
    with pytest.raises(EnvFault, match="handle 0, which is in use"):
        env.start("1")
    assert len(server.bodies("/reset")) == 1
    assert game.step("score 5").reward == 0.05


@pytest.mark.parametrize(("mishap", "tries"), [(NOT_FOUND, 3), (DROP, 1)])
def test_closing_bears_with_a_server_that_cannot(env, server, mishap, tries):
    for task in "012":
        env.start(task)
    server.mishaps["/close"] += [mishap] * 3
    env.close()
    assert len(server.bodies("/close")) == tries


def test_just_as_many_requests_as_workers_are_under_way(connect, server):
    env, step = connect(server, workers=2), server.post_step
    games = [env.start(task) for task in "012345"]
    together, places = threading.Barrier(2, timeout=30), threading.Semaphore(2)

    def watched(**body):
        assert places.acquire(blocking=False)
        together.wait()
        places.release()
        return step(**body)

    server.post_step = watched
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        assert [*threads.map(lambda game: game.step("score 5").reward, games)] == [0.05] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": None}, "needs env.url"),
        ({"game": None}, "alfworld, scienceworld, webshop"),
        ({"game": "sciworld"}, "Did you mean 'scienceworld'"),
        ({"url": "localhost:8000"}, "not an address"),
        ({"workers": 0}, "workers"),
        ({"scheme": "eto"}, "disjoint, upstream"),
        ({"timeout": float("nan")}, "timeout"),
        ({"splits": {"train": [1, -2]}}, "splits"),
        ({"splits": {"test": [1]}}, "named 'train'"),
        ({"splits": {"train": [1, 2], "test": [2]}}, "'2' is in both train and test"),
    ],
)
def test_bad_options_are_named(server, options, message):
    with server, pytest.raises(UserError, match=message):
        make_env("agentgym", **{"url": server.url, "game": "webshop"} | options)


@pytest.mark.parametrize("task", ["-1", "01", "4639", "1.0", 1])
def test_an_unknown_task_is_not_sent(env, server, task):
    with pytest.raises(UserError, match=f"task {task!r}"):
        env.start(task)
    assert not server.requests


@pytest.mark.slow
def test_the_real_simulator_behind_the_protocol(connect):
    scienceworld = pytest.importorskip("scienceworld")
    server = ScienceWorldServer(scienceworld.ScienceWorldEnv)
    env, index = connect(server), TASKS.index(("lifespan-longest-lived", 0))
    game = env.start(str(index))
    simulator = server.simulators[0]
    names = dict.fromkeys(task.name for task in TASKS)
    assert [(n, v) for n in names for v in range(simulator.get_max_variations(n))] == TASKS

    assert env.is_rejection(game.step("dance").observation)
    failed = game.fork().step("focus on air")
    assert (failed.reward, failed.done, failed.success) == (0.0, True, False)
    server.simulators[1].load(*TASKS[index], generateGoldPath=True)
    outcomes = [game.step(action) for action in server.simulators[1].get_gold_action_sequence()]
    assert outcomes[-1].success
    assert sum(outcome.reward for outcome in outcomes) == pytest.approx(1.0)

    game.close()
    game = env.start(str(index))
    plan = ["wait"] * 10 + ["wait1"] * 2 + ["look at air"] * 17
    assert not any(game.step(action).done for action in plan)


@pytest.mark.slow
def test_smoke_runs_every_stage_and_a_fault_is_no_failure(connect, alfworld, tmp_path):
    tasks = alfworld.tasks("valid_seen")[:20]
    server = AlfworldServer(alfworld, tasks)
    env, path, workdir = connect(server, "alfworld"), tmp_path / "mine.jsonl", tmp_path / "run"
    episodes = [follow(env, task, alfworld, tasks[int(task)]) for task in env.tasks("train")[:8]]
    path.write_text("".join(json.dumps(episode.to_json()) + "\n" for episode in episodes))
    server.mishaps["/step"].append({"error": "Out of memory."})

    settings = {
        "env.name": "agentgym",
        "env.game": "alfworld",
        "env.url": server.url,
        "env.max_steps": 3,
        "data.demonstrations": path,
        "rounds.count": 1,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert main([*SMOKE, *flags, f"--workdir={workdir}"]) == 0
    run = results(workdir)
    assert run["stages"] == ["warm_start", "reflection_init", "round_1"]
    assert sum(costs["env_faults"] for costs in run["costs"].values()) == 1
    assert [(e["episodes"], e["lost_episodes"]) for e in run["evaluations"]] == [(8, 0)] * 3
    slots, broken = 16, 1
    assert len(server.games) <= env.counts()["handles"] + 2 * slots + broken
