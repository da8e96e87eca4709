"""Answer files, proxies and SoPR, against the official examples and a scripted judge."""

import json

import pytest

from comap_jax.data.episodes import Episode, Step
from comap_jax.envs.toolbench import answers, calls, judge, text
from tests.envs.toolbench.folders import (
    ALERTS,
    FORECAST,
    GIVE_UP,
    answer,
    load,
    play,
    query,
    save_queries,
)
from tests.servers import ScriptedChat, completion, failure

EXAMPLES = (
    "official_examples/model_predictions_converted/virtual_chatgpt_cot/G1_instruction.json.gz"
)


def chain(entry):
    nodes = entry["answer"]["answer_details"]
    while nodes:
        (node,) = nodes
        yield node["role"], node["message"]
        nodes = node["next"]


def parsed(entry):
    """The entry, with each string of arguments as its JSON value."""

    def node(role, message):
        if role == "tool":
            return role, message | {"arguments": json.loads(message["arguments"])}
        return role, message

    final = json.loads(entry["answer"]["final_answer"] or "null")
    details = [node(*pair) for pair in chain(entry)]
    entry["available_tools"][-1]["description"] = None  # Finish is described in our own words.
    entry["available_tools"][-1]["parameters"]["properties"]["final_answer"]["description"] = None
    return entry | {"answer": entry["answer"] | {"final_answer": final, "answer_details": details}}


def official_episodes(stb):
    """The runs behind the official examples, from the raw files that were converted."""
    for path in stb.glob("official_examples/answer/virtual_chatgpt_cot/G1_instruction/*"):
        steps, thought, name = [], None, None
        for link in load(path)["trys"][0]["chain"]:
            if link["node_type"] == "Thought":
                thought = link["description"]
            elif link["node_type"] == "Action":
                name = link["description"]
            else:
                action = calls.command(f"{name} {link['description']}")
                steps.append(Step(action, link["observation"], thought))
                thought = None
        yield Episode(f"G1_instruction/{path.name.split('_')[0]}", False, 0.0, "", tuple(steps))


def case(body):
    return json.loads(body["messages"][-1]["content"])


@pytest.fixture
def judged(toolbench, data, tmp_path):
    """Plays one episode for each ending, and returns their figures under a scripted judge."""

    def figures(script, *endings, **options):
        save_queries(data, *(query(number) for number in range(len(endings))))
        with ScriptedChat(script, model=options.pop("model", "scripted")) as chat:
            env = toolbench(judge_url=chat.url, judge_model=chat.model, **options)
            played = [play(env, FORECAST, e, task=f"G1_tool/{i}") for i, e in enumerate(endings)]
            return env.figures(played, tmp_path / "out"), chat

    return figures


def test_answer_files_equal_the_official_examples(real, stb, tmp_path):
    real.figures(list(official_episodes(stb)), tmp_path)
    ours, theirs = load(tmp_path / "G1_instruction.json"), load(stb / EXAMPLES)
    assert ours.keys() == theirs.keys() == {"588", "608", "1073"}
    assert ours.keys() <= load(stb / "solvable_queries/test_query_ids/G1_instruction.json").keys()
    labels = load(next(stb.glob("official_examples/pass_rate_results/virtual_chatgpt_cot/*")))
    for number, entry in ours.items():
        # The official evaluator looks for these words in the last tool node's Python form.
        last = [message for role, message in chain(entry) if role == "tool"][-1]
        finish = "'name': 'Finish'"
        assert (finish in f"{last}") == (finish in labels[number]["final_step"])
        assert parsed(entry) == parsed(theirs[number])


def test_the_official_examples_score_as_published(toolbench, stb, tmp_path):
    folder = tmp_path / "one_group"
    folder.mkdir()
    name = "G1_instruction.json.gz"
    (folder / name).symlink_to(stb / "solvable_queries/test_instruction" / name)
    with ScriptedChat(["Verdict: Solved"]) as chat:
        env = toolbench(data_dir=folder, judge_url=chat.url, judge_model=chat.model)
        figures = env.figures(list(official_episodes(stb)), tmp_path / "out")
    assert (round(100 * figures["sopr"], 1), figures["sopr_std"]) == (66.7, 0)
    assert len(chat.requests) == 2 * 3 and figures["judge_tokens"] > 0


def test_the_arithmetic_equals_that_of_recorded_labels(stb):
    rows = load(stb / "third_party/judge_labels.jsonl.gz")
    assert len(rows) == 71
    for row in rows:
        labels = [[label.lower() for label in three] for three in row["labels"].values()]
        passed_once = [three for three in labels if set(three) != {"unsolved"}]
        for verdicts in labels, passed_once:
            figures = judge.pass_rate(verdicts, len(labels))
            assert 100 * figures["sopr"] == pytest.approx(row["sopr"])
            assert 100 * figures["sopr_std"] == pytest.approx(row["std"], abs=1e-9)


def test_what_we_fail_unasked_the_official_evaluator_failed_too(real, stb):
    failed = 0
    for row in load(stb / "third_party/judged_trajectories.jsonl.gz")[::4]:
        task, (*_, last) = f"{row['group']}/{row['query_id']}", row["steps"]
        game, action = real.start(task), f"{last['name']} {last['arguments']}"
        episode = Episode(task, False, 0.0, "", (Step(action, game.step(action).observation),))
        if not judge.needs_judge(answers.Attempt(game.task, episode)):
            failed += 1
            assert set(row["labels"]) == {"Unsolved"}, action
    assert failed > 20


def test_with_no_judge_the_proxies_have_their_own_names(toolbench, data, tmp_path):
    save_queries(data, query(1), query(2))
    env = toolbench()
    good = play(env, FORECAST, answer(), task="G1_tool/1")
    bad = play(env, "nope {}", "forecast_for_sky {}", ALERTS, GIVE_UP, task="G1_tool/2")
    assert env.figures([good, bad], tmp_path / "out") == {
        "finish_rate": 0.5,
        "valid_call_rate": 0.5,
        "relevant_api_recall": 0.5,
        "cache_hit_rate": 0,
        "unanswered_call_rate": 1,
    }
    assert "proxy" in env.success_means
    assert set(env.figures([], tmp_path / "none").values()) == {None}


def test_the_judge_sees_the_calls_only_when_it_is_unsure(judged):
    def script(body):
        first, second = case(body)["answer"].split()
        verdict = second if "calls" in case(body) else first
        return f"One might say verdict: solved.\n**Verdict:** {verdict}"

    endings = map(answer, ["Solved -", "unsolved -", "unsure solved", "unsure unsure"])
    figures, chat = judged(script, *endings, judge_repeats=1)
    assert figures["sopr"] == (1 + 0 + 1 + 0.5) / 4 and len(chat.requests) == 6
    traces = [case(r.body)["calls"] for r in chat.requests if "calls" in case(r.body)]
    assert traces == [[{"call": FORECAST, "reply": text.UNANSWERED}]] * 2


def test_episodes_with_no_answer_fail_without_the_judge(judged):
    endings = GIVE_UP, ALERTS, "Finish {}", answer(""), answer("I give_up_and_restart")
    figures, chat = judged(["Verdict: solved"], *endings)
    assert (figures["sopr"], figures["judge_failures"], chat.requests) == (0, 0, [])


@pytest.mark.parametrize(
    "trouble",
    [
        failure(400),
        completion("Verdict: solved", finish_reason="content_filter"),
        "<think>Verdict: solved</think>Who knows?",
        "It is not solved, I would say.",
        completion("Verdict: unsolved, unless", finish_reason="length"),
    ],
)
def test_a_judges_failure_is_counted_and_never_scored_as_unsolved(judged, trouble):
    def script(body):
        return trouble if case(body)["answer"] == "hard" else "Verdict: solved"

    figures, _ = judged(script, answer("hard"), answer("easy"), GIVE_UP, judge_repeats=2)
    assert (figures["sopr"], figures["judge_failures"]) == (None, 2)


@pytest.mark.parametrize(("missing", "rate"), [(0, 0.5), (5, 0.5), (6, None), (99, None)])
def test_only_a_few_missing_verdicts_are_made_up_for(missing, rate):
    verdicts = [[None]] * missing + [["solved"]] * (100 - missing)
    assert judge.pass_rate(verdicts, 200)["sopr"] == rate


@pytest.mark.parametrize("outage", [failure(503), failure(402), {"choices": []}])
def test_a_judges_outage_ends_the_run(judged, tmp_path, outage):
    with pytest.raises(OSError, match="The same command resumes"):
        judged([outage], GIVE_UP, *[answer()] * 10, workers=1)
    assert len(load(tmp_path / "out/G1_tool.json")) == 11


@pytest.mark.parametrize(
    "reply",
    [
        "Verdict: unsolved?</think>Solved.",
        "The verdict is __solved__",
        completion('{"verdict": "solved"}', reasoning_content="Verdict: unsolved"),
    ],
)
def test_a_verdict_is_read_from_the_answer_and_the_judge_takes_options(judged, reply):
    figures, chat = judged([reply], answer(), judge_options='{"temperature": null, "top_k": 3}')
    assert figures["sopr"] == 1 and chat.requests[0].body.keys() == {"model", "messages", "top_k"}


def test_another_judge_is_named_and_reuses_no_label(judged, tmp_path):
    for model, verdict, rate in ("kind", "solved", 1), ("harsh", "unsolved", 0):
        figures, _ = judged([f"Verdict: {verdict}"], answer(), model=model)
        stored = load(tmp_path / "out/labels.json")
        assert figures["sopr"] == rate and figures["judge_model"] == stored["judge_model"] == model
        assert [label["verdict"] for label in stored["labels"]["G1_tool/0"]] == [verdict] * 3
