"""Data folders, splits, the expert and whole runs."""

import codecs
import gzip
import json
import runpy
import shutil
from pathlib import Path

import pytest
import transformers

from comap_jax.config import resolve
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.prompt_builder import as_shown
from comap_jax.envs import make_env
from comap_jax.envs.toolbench import text
from comap_jax.errors import UserError
from comap_jax.main import main
from tests import scripted
from tests.envs.conformance import Conformance
from tests.envs.toolbench.folders import (
    FORECAST,
    TASK,
    answer,
    load,
    node,
    play,
    query,
    reply,
    save,
    save_cache,
    save_queries,
    save_tree,
)
from tests.runs import SMOKE, results
from tests.servers import ScriptedChat, Server, failure

CONFIGS = Path(__file__).parents[3] / "configs"


def trees(env):
    return sorted(env.tasks("train") + env.tasks("tuning"))


class TestConformance(Conformance):
    @pytest.fixture
    def env(self, real):
        return real


def test_the_expert_replays_each_trees_own_conversation(real, stb):
    assert len(trees(real)) == 9
    for task in trees(real):
        (path,) = stb.glob(f"toolbench_train_examples/{task}_*")
        messages = load(path)["answer_generation"]["train_messages"][-1]
        written = [m["function_call"] for m in messages if m.get("function_call")]
        replies = [m["content"] for m in messages if m["role"] == "function"] + [text.ANSWERED]
        expected = {
            (call["name"], json.dumps(json.loads(call["arguments"]), sort_keys=True)): result
            for call, result in zip(written, replies, strict=True)
        }
        episode = demonstrate(real, task, real.max_steps)
        assert episode.success
        for step, ((name, arguments), result) in zip(episode.steps, expected.items(), strict=True):
            called, _, given = step.action.partition(" ")
            assert called.endswith(name) and json.loads(given) == json.loads(arguments)
            assert step.observation == result


def test_the_expert_recovers_from_noise_and_reaches_the_proxy_on_test_queries(real):
    for seed, task in enumerate(trees(real) * 4):
        episode = demonstrate(real, task, 40, noise=0.3, seed=seed)
        assert episode.success or episode.steps[-1].random
    for split in real.splits[2:]:
        assert all(
            demonstrate(real, task, real.max_steps).success for task in real.tasks(split)[::5]
        )


def test_admissible_actions_are_accepted_and_give_no_solution_away(real):
    for task in [*trees(real), *real.tasks("G3_instruction")[:10]]:
        game = real.start(task)
        actions = game.admissible_actions()
        assert not any(real.is_rejection(game.fork().step(a).observation) for a in actions)
        assert all(real.command(action) == action for action in actions)
        assert demonstrate(real, task, real.max_steps).steps[-1].action not in actions


def test_the_solution_is_the_answered_branch_without_its_blunders(toolbench, data):
    call, aside = 'forecast_for_sky {"days": 2}', 'forecast_for_sky {"days": 5}'
    ending = node(call, "good", node(call, "good", node(answer(), text.ANSWERED)))
    blunder = node("nope {}", text.unknown_function("nope"), ending)
    save_tree(data, "G1_answer/1", "One", blunder, node(call, "timed out", node(aside, "aside")))
    env = toolbench()
    steps = demonstrate(env, "G1_answer/1", 9).steps
    assert [(s.action, s.observation) for s in steps] == [(call, "good"), (answer(), text.ANSWERED)]
    assert reply(env, aside, "G1_answer/1") == "aside"


def test_no_test_query_is_trained_on(toolbench, data, caplog):
    save_tree(data, "G1_answer/7", "Its number is a test query's.")
    save_tree(data, "G3_answer/1", " will it RAIN in oslo")
    save_tree(data, "G2_answer/7", "G2 has numbers of its own.")
    save_tree(data, "G2_answer/8", "It never answers.", node(FORECAST, "fine"))
    env = toolbench()
    assert trees(env) == ["G2_answer/7"]
    for words in (
        "2 are test queries",
        "1 have no answer",
        "lacks test queries",
    ):
        assert words in caplog.text
    with pytest.raises(UserError, match="G1_answer/7"):
        env.start("G1_answer/7")


def test_by_default_no_tool_that_is_tested_as_new_is_trained_on(data):
    save_tree(data, "G1_answer/1", "One", tool="sky")
    save_tree(data, "G1_answer/2", "Two", tool="sea")
    assert trees(make_env("toolbench", data_dir=data)) == ["G1_answer/2"]
    assert len(trees(make_env("toolbench", data_dir=data, scheme="upstream"))) == 2


def test_the_official_runners_trees_of_test_queries_are_left_out(stb, tmp_path, caplog):
    shutil.copytree(
        stb / "official_examples/answer/virtual_chatgpt_dfs/G1_instruction", tmp_path / "G1_answer"
    )
    shutil.copy(stb / "solvable_queries/test_instruction/G1_instruction.json.gz", tmp_path)
    assert not trees(make_env("toolbench", data_dir=tmp_path))
    assert "3 are test queries" in caplog.text


def test_tuning_shares_no_query_with_train_and_the_limit_is_told(toolbench, data, caplog):
    for number in range(10, 50):
        save_tree(data, f"G1_answer/{number}", f"Query {number // 2}")
    env = toolbench()
    train, tuning = ({env.start(t).observation for t in env.tasks(s)} for s in ("train", "tuning"))
    assert (len(train), len(tuning), len(train | tuning)) == (16, 4, 20)
    assert len(trees(toolbench(max_trees=15))) == 15 and "25 are beyond max_trees" in caplog.text


def test_a_newer_runners_tree_gives_the_same_task(toolbench, data):
    path = save_tree(data, "G1_answer/1", "One")
    expected, file = demonstrate(toolbench(), "G1_answer/1", 9), load(path)
    generation = file["answer_generation"]
    generation["function"][0]["parameters"]["required"].insert(0, "")
    generation["function"] = [{"type": "function", "function": f} for f in generation["function"]]
    calls = [{"id": "1", "function": {"name": "Finish", "arguments": "{}"}}]
    generation["train_messages"] = [[{"function_call": None, "tool_calls": calls}]]
    save(path, file)
    assert demonstrate(toolbench(), "G1_answer/1", 9) == expected


def test_test_queries_alone_are_enough_to_evaluate(toolbench, data, tmp_path):
    env = toolbench(data_dir=data / "solvable_queries")
    env.check("G1_tool")
    assert env.figures([play(env, FORECAST, answer())], tmp_path / "out")["finish_rate"] == 1
    assert env.tasks("train") == env.tasks("tuning") == []
    with pytest.raises(UserError, match="no tasks for the split 'train'"):
        env.check("train")


@pytest.mark.parametrize("form", ["bom", "utf-16", "gzip"])
def test_files_as_people_save_them(toolbench, data, form):
    path = save_queries(data, query(words="Rain in Tromsø?"))
    expected = toolbench().start(TASK).observation
    content = json.dumps(load(path), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    if form == "gzip":
        path.rename(f"{path}.gz").write_bytes(gzip.compress(content.encode()))
    else:
        path.write_bytes(
            codecs.BOM_UTF8 + content.encode() if form == "bom" else content.encode(form)
        )
    assert toolbench().start(TASK).observation == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[{"query', "Cannot read"),
        (json.dumps([query(), {"query_id": 8}]), r"missing .* at `\$\[1\]`"),
        (json.dumps([query(), query()]), "query 7 twice"),
        (json.dumps([query() | {"api_list": []}]), "needs forecast_for_sky"),
    ],
    ids=["cut", "field", "twice", "api"],
)
def test_a_bad_group_file_is_named(toolbench, data, content, words):
    save_queries(data).write_text(content)
    with pytest.raises(UserError, match=words) as caught:
        toolbench()
    assert "G1_tool.json" in str(caught.value)


def test_a_bad_or_doubled_tree_is_named(toolbench, data):
    path = save_tree(data, "G1_answer/1", "One")
    path.with_name("._1_junk.json").write_bytes(b"\0")
    assert trees(toolbench()) == ["G1_answer/1"]
    path.write_text("{}")
    with pytest.raises(UserError, match=path.name):
        trees(toolbench())
    path.with_name("1_other.json").write_text("{}")
    with pytest.raises(UserError, match="Keep one"):
        trees(toolbench())


def test_mistaken_options_are_named(toolbench, data, tmp_path):
    save_cache(tmp_path / "server/tool_response_cache", {})
    for options, words in [
        ({"data_dir": None}, "Set env.data_dir"),
        ({"data_dir": tmp_path / "server"}, "no test queries"),
        ({"cache_dir": tmp_path / "absent"}, "not a folder"),
        ({"cache_dir": tmp_path / "server"}, "usually called tool_response_cache"),
        ({"tools_dir": data}, "holds no <Category>"),
        ({"url": "localhost:8080"}, "not an address"),
        ({"judge_model": "m"}, "env.judge_url"),
        ({"simulator_url": "http://127.0.0.1/v1"}, "env.simulator_model"),
        ({"judge_repeats": 0}, "judge_repeats"),
        ({"max_trees": "9"}, "max_trees"),
    ]:
        with pytest.raises(UserError, match=words):
            toolbench(**options)


def test_the_preflight_lists_missing_tools_and_tries_the_judge(toolbench, tmp_path, caplog):
    save(tmp_path / "tools/Travel/sea.json", {})
    toolbench(tools_dir=tmp_path / "tools").check("G1_tool")
    assert "are not in tools_dir: sky" in caplog.text and "to answer them: sky" in caplog.text
    with ScriptedChat([failure(503)]) as chat:
        with pytest.raises(UserError, match="does not serve 'typo'"):
            toolbench(judge_url=chat.url, judge_model="typo").check("G1_tool")
        with pytest.raises(OSError, match="HTTP 503"):
            toolbench(judge_url=chat.url, judge_model=chat.model).check("G1_tool")


@pytest.mark.parametrize("role", ["judge", "simulator"])
def test_the_preflight_names_the_options_for_a_field_that_is_refused(toolbench, role):
    with ScriptedChat(lambda body: failure(400) if "temperature" in body else "Hello.") as chat:
        server = {f"{role}_url": chat.url, f"{role}_model": chat.model}
        for options in None, "[]", '{"stream": true}':
            with pytest.raises(UserError, match=f"env.{role}_options"):
                toolbench(**server, **{f"{role}_options": options}).check("G1_tool")
        toolbench(**server, **{f"{role}_options": '{"temperature": null}'}).check("G1_tool")


@pytest.mark.slow
def test_every_test_query_fits_the_paper_configs_whole(real, shared_data):
    small, large = (
        resolve(runpy.run_path(str(CONFIGS / f"toolbench_qwen3_{size}.py"))["get_config"]())
        for size in ("4b", "8b")
    )
    assert (small.model.name, large.model.name) == ("Qwen/Qwen3-4B", "Qwen/Qwen3-8B")
    assert small.prompt == large.prompt and small.eval.splits == real.splits[2:]
    chat = Chat(transformers.AutoTokenizer.from_pretrained(shared_data / "qwen3"))
    prompts = scripted.method(
        resolve(small, {"prompt.cut": False}), scripted.Backend(chat), real
    ).prompts
    for task in (task for split in real.splits for task in real.tasks(split)):
        opening = real.start(task).observation
        shown = chat.encode(as_shown(real, small.prompt, opening))
        assert len(prompts.start(opening).tokens) > len(shown)


@pytest.mark.slow
def test_smoke_runs_every_stage_and_then_evaluates_with_servers(stb, tmp_path):
    less = {"data.episodes": 28, "rounds.count": 1, "env.max_steps": 5, "eval.max_episodes": 4}
    flags = less | {"env.name": "toolbench", "env.data_dir": stb}
    run = tmp_path / "run"
    assert main([*SMOKE, f"--workdir={run}", *(f"--config.{k}={v}" for k, v in flags.items())]) == 0
    assert results(run)["stages"] == ["warm_start", "reflection_init", "round_1"]
    assert "proxy" in results(run)["success_means"]
    assert all("sopr" not in record["env"] for record in results(run)["evaluations"])

    with Server(lambda _: {"error": "", "response": "ok"}) as s, ScriptedChat(["solved"]) as chat:
        flags = {
            "env.data_dir": stb / "solvable_queries",
            "env.url": s.url,
            "env.judge_url": chat.url,
            "env.judge_model": chat.model,
            "eval.splits": "G3_instruction",
        }
        flags = [f"--config.{key}={value}" for key, value in flags.items()]
        assert main(["--mode=eval", f"--workdir={run}", *flags]) == 0
    figures = results(run)["evaluations"][-1]["env"]
    attempts = load(run / "benchmark/round_1/G3_instruction/G3_instruction.json").values()
    assert len(attempts) == 4 and figures["judge_model"] == chat.model
    # An untrained model may copy the word for giving up from its prompt, which fails an answer.
    endings = [attempt["answer"]["final_answer"] for attempt in attempts]
    spoilt = sum("give_answer" in end and "give_up_and_restart" in end for end in endings)
    assert figures["sopr"] == figures["finish_rate"] - spoilt / 4
