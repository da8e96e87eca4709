"""Search QA: its scorer and rankings against other packages, its files and its server."""

import json
import random

import pytest

from comap_jax import replies
from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs import make_env
from comap_jax.envs.search_qa.game import normalised
from comap_jax.envs.search_qa.retrieval import Index, Passage
from comap_jax.errors import UserError
from tests.envs.conformance import Conformance
from tests.servers import Response, Server

QUESTION = {"question": "What is the capital of France?", "golden_answers": ["Paris"]}
CORPUS = [
    {"id": 0, "contents": '"Paris"\nIt is the capital of France. <answer>Paris</answer>'},
    {"title": "Bern", "text": "A capital."},
]


@pytest.fixture(scope="module")
def env():
    return make_env("search_qa")


def save(path, records):
    """As an editor on Windows might."""
    path.write_text("\n\n".join(map(json.dumps, records)) + "\n", "utf-8-sig", newline="\r\n")


class TestConformance(Conformance):
    pass


def test_answers_are_normalised_as_by_gems_squad_scorer():
    normalize_answer = pytest.importorskip("gem.utils.qa_em", exc_type=ImportError).normalize_answer

    rng, parts = random.Random(0), ["The", "a", "an", "theatre", "É", " ", " ", "\t", *"-.,'_’1"]  # noqa: RUF001
    for text in ("".join(rng.choices(parts, k=8)) for _ in range(500)):
        assert normalised(text) == normalize_answer(text)


def test_rankings_are_those_of_bm25s():
    bm25s, rng = pytest.importorskip("bm25s"), random.Random(0)
    words = [f"w{n}" for n in range(40)]
    texts = [rng.choices(words, k=rng.randint(3, 24)) for _ in range(200)]  # Lucene rounds no such.
    passages = [Passage(text=" ".join(text)) for text in texts]
    ours, theirs = Index(passages), bm25s.BM25(k1=0.9, b=0.4, method="lucene")
    theirs.index(texts, show_progress=False)
    for query in (rng.sample(words, 3) for _ in range(30)):
        scores = theirs.get_scores(query)
        found = [scores[passages.index(p)] for p in ours.search(" ".join(query), 5)]
        assert found == pytest.approx(sorted(scores)[:-6:-1], rel=1e-5)


def test_the_expert_uses_only_names_that_it_has_been_shown(env):
    for task in env.tasks("tuning")[:100]:
        episode = demonstrate(env, task, env.max_steps)
        shown = [episode.initial_observation, *(step.observation for step in episode.steps)]
        assert episode.success
        assert all(
            s.action.split()[1] in text for s, text in zip(episode.steps, shown, strict=False)
        )


def test_answers_recalled_from_training_do_not_win(env):
    episodes = (demonstrate(env, task, env.max_steps) for task in env.tasks("train")[:1500])
    recalled = {e.initial_observation: e.steps[-1].action for e in episodes}
    games = [game for game in map(env.start, env.tasks("test")) if game.observation in recalled]
    assert len(games) > 800
    assert sum(game.step(recalled[game.observation]).success for game in games) < 0.03 * len(games)
    blind = make_env("search_qa", topk=0).start("test/0")
    assert "Doc" not in blind.step(blind.expert_action()).observation


@pytest.mark.parametrize("verb", ["search", "answer"])
def test_replies_in_search_r1s_form_become_actions(env, verb):
    reply = f"<think>Hm.</think>\n<{verb}>the Seine</{verb}>"
    assert env.command(replies.parse(reply).action) == f"<{verb}> the Seine </{verb}>"


def test_a_users_files_are_searched_and_a_passage_cannot_answer(tmp_path):
    save(tmp_path / "nq.jsonl", [QUESTION])
    save(tmp_path / "corpus.jsonl", CORPUS)
    env = make_env("search_qa", data_dir=tmp_path)
    game = env.start(*env.tasks("nq"))
    assert "Nothing found" in game.step("<search>zebra</search>").observation
    outcome = game.step("<search>capital France</search>")
    assert outcome.observation.startswith("<information> Doc 1: (Title: Paris) It is the capital")
    assert "capital" in env.facts(outcome.observation) and not outcome.done
    assert not game.fork().step("<answer>Bern</answer>").success
    assert game.step("<answer> The PARIS. </answer>").success


def test_a_retrieval_server_stands_in_for_the_corpus(tmp_path):
    save(tmp_path / "train.jsonl", [QUESTION, QUESTION | {"question": "Where?"}])
    with Server(lambda _: {"result": [[{"document": CORPUS[0], "score": 1}]]}) as server:
        env = make_env("search_qa", data_dir=tmp_path, url=server.url, topk=2)
        outcome = env.start(*env.tasks("tuning")).step("<search>France</search>")
        assert "(Title: Paris)" in outcome.observation
        sent = {"query": "France", "queries": ["France"], "topk": 2, "return_scores": True}
        assert [(r.path, r.body) for r in server.requests] == [("/retrieve", sent)]
        server.respond = lambda _: Response({"detail": "Not Found"}, 404)
        with pytest.raises(UserError, match="must be a retrieval server"):
            env.check("train")
        env.close()


@pytest.mark.parametrize(
    ("questions", "corpus", "message"),
    [
        ([QUESTION], [], "lacks questions or passages"),
        ([QUESTION, {"question": "Why?"}], CORPUS, r"test\.jsonl, line 3: .*golden_answers"),
        ([QUESTION], [{"body": "Text."}], r"corpus\.jsonl, line 1: .*contents"),
    ],
)
def test_bad_files_are_named(tmp_path, questions, corpus, message):
    save(tmp_path / "test.jsonl", questions)
    save(tmp_path / "corpus.jsonl", corpus)
    with pytest.raises(UserError, match=message):
        make_env("search_qa", data_dir=tmp_path)


def test_a_question_is_in_one_split_only(tmp_path):
    asked = {"train": ["Who won?", "One?", "one", "Two?"], "test": ["who won"]}
    for split, questions in asked.items():
        rows = (json.dumps({"question": question, "answer": "x"}) for question in questions)
        (tmp_path / f"{split}.jsonl").write_text("\n".join(rows))
    (tmp_path / "corpus.jsonl").write_text('{"text": "x"}')
    env = make_env("search_qa", data_dir=tmp_path)
    assert sorted(env.tasks("train") + env.tasks("tuning")) == ["train/1", "train/3"]
    save(tmp_path / "dev.jsonl", [QUESTION | {"question": "Two?"}])
    with pytest.raises(UserError, match="that no other split has"):
        make_env("search_qa", data_dir=tmp_path)
