import collections
import dataclasses
import itertools
import json
import math
import random

import pytest
import scipy.spatial
import transformers

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Step
from comap_jax.errors import UserError
from comap_jax.methods.wkm.retrieval import Index
from comap_jax.methods.wkm.writing import Knowledge, write_by_model, write_by_rule
from comap_jax.runner import inputs
from tests import trained
from tests.trained import WON, chat, says, taught

ENTRIES = [
    *[["the door is open", "right", "walk"]] * 3,
    ["the door is open", "right", "left"],
    *[["the door is open", "wait", "right"]] * 2,  # As near, but after another verb.
    *[["a wall is ahead", "right", "left"]] * 9,
]
P_AGENT = {"right": 0.14, "left": 0.04, "walk": 0.02}  # 0.7, 0.2 and 0.1 among the verbs.


def knowing(draft="right", **overrides):
    """A trained agent, and the requests that it makes."""
    requests = []

    def model(role, text, request):
        requests.append((role, text, request))
        if role == "knowledge":
            return says("hurry" if text.endswith("this task.") else "The door is open")
        if not request.forced:
            return says(draft)
        forced = chat().decode(request.forced)
        return says(
            forced + " on" * (request.max_tokens > 9), math.log(P_AGENT.get(forced.strip(), 0.8))
        )

    method = trained.method("wkm", model, **{"env.max_steps": 2, "wkm.neighbours": 6, **overrides})
    shown = dataclasses.replace(WON, steps=tuple(Step(word, "") for word in P_AGENT))
    method.remember([shown], [Knowledge("", {})])
    method.memory["entries"] = ENTRIES
    return method, requests


@pytest.mark.parametrize(
    ("gamma", "neighbours", "action"),
    [
        (0.4, 6, "walk on"),  # right 0.28, left 0.08 + 0.6 / 4 = 0.23, walk 0.04 + 0.45 = 0.49.
        (0.55, 6, "walk on"),  # right 0.385, walk 0.055 + 0.3375.
        (0.56, 6, "right"),  # right 0.392, walk 0.056 + 0.33.
        (0.4, 1, "walk on"),  # Ties with the nearest count too.
        (0.4, 7, "left on"),  # With the walls, left has 0.08 + 0.6 * 10 / 13.
        (1.0, 7, "right"),
    ],
)
def test_the_mix_picks_the_verb_computed_by_hand(gamma, neighbours, action):
    method, requests = knowing(**{"wkm.gamma": gamma, "wkm.neighbours": neighbours})
    record, (episode,) = method.evaluate({}, "tuning", ["tuning/0"])
    overruled = action != "right"
    assert [(s.info["knowledge"], s.draft, s.action) for s in episode.steps] == [
        ("hurry", None, "right"),
        ("The door is open", "right" if overruled else None, action),
    ]
    assert record["overruled_rate"] == overruled
    read = [text for role, text, _ in requests if role == "policy"]
    assert all("cell 0\nAdvice: hurry" in text and "door" not in text for text in read)


@pytest.mark.parametrize(
    ("observation", "action"),
    [("Functions:\nright\nwalk", "walk on"), ("right, walker", "right"), ("", "right")],
)
def test_in_toolbench_the_mix_picks_no_function_of_another_task(observation, action):
    method, _ = knowing(**{"wkm.gamma": 0.4})
    method.harness.env.name = "toolbench"
    assert trained.play(method, observation).steps[1].action == action
    method.memory["stems"]["Finish"] = [1]
    assert "Finish" in method.candidates(observation)


def test_an_overruled_draft_keeps_its_thought():
    method, _ = knowing("Thought: hm\nAction: right", **{"prompt.thoughts": True})
    step = trained.play(method).steps[1]
    assert chat().decode(step.tokens) == "Thought: hm\nAction: walk on"
    assert (step.thought, step.action) == ("hm", "walk on")


def test_with_qwens_tokenizer_every_verb_follows_the_same_thought(shared_data, monkeypatch):
    qwen = Chat(transformers.AutoTokenizer.from_pretrained(shared_data / "qwen3"))
    monkeypatch.setattr(trained, "chat", lambda: qwen)
    method = trained.method("wkm", **{"prompt.thoughts": True})
    actions = "go to desk 1", "0", "click[buy now]", "deactivate stove"
    shown = dataclasses.replace(WON, steps=tuple(Step(action, "") for action in actions))
    method.remember([shown], [Knowledge("", {})])
    stems = {word: qwen.decode(stem) for word, stem in method.memory["stems"].items()}
    assert stems == {word: f" {word}" for word in ("go", "0", "click", "deactivate")}


@pytest.mark.parametrize(("draft", "action"), [("jump[2]", "jump[2]"), ("", "right")])
def test_a_draft_may_bring_a_new_verb_or_none(draft, action):
    method, _ = knowing(draft)
    step = trained.play(method).steps[1]
    assert step.action.removesuffix(" on") == action


@pytest.mark.parametrize("seed", range(5))
def test_the_index_equals_a_plain_search(seed):
    rng = random.Random(seed)
    texts = [rng.choices("abcdef", k=rng.randint(1, 9)) for _ in range(41)]
    *bags, query = [collections.Counter([*t, *itertools.pairwise(t)]) for t in texts]
    spread = collections.Counter(term for bag in bags for term in bag)

    def vector(bag):
        return [bag[term] * (1 + math.log(41 / (1 + n))) for term, n in spread.items()]

    entries = [[" ".join(text), rng.choice("xy"), str(i)] for i, text in enumerate(texts[:-1])]
    far = [scipy.spatial.distance.cosine(vector(bag), vector(query)) for bag in bags]
    near = [
        e[2] for e, d in zip(entries, far, strict=True) if d < sorted(far)[9] + 1e-9 and e[1] == "x"
    ]
    found = Index(entries).next_verbs(" ".join(texts[-1]).upper(), "x", 10)
    assert found == dict.fromkeys(near, 1 / len(near))


@pytest.mark.parametrize("entries", [[], [["", "a", "b"]], ENTRIES])
def test_nothing_is_known_after_a_verb_that_was_never_seen(entries):
    assert Index(entries).next_verbs("unheard of", "jump", 3000) == {}


def test_the_model_writes_both_kinds_and_both_models_learn_them():
    asked = []

    def model(role, text, request):
        if role == "policy":
            return says("wait")
        asked.append(text)
        return says(" go right" if "Compare" in text else f"step\n{text.count('>')}")

    steps = Step("walk on", "cell 1"), Step("wait", "cell 1", random=True), *WON.steps[1:]
    shown = [
        dataclasses.replace(WON, steps=steps),
        dataclasses.replace(WON, task_id="?", steps=steps[:1]),
    ]
    settings = {"env.max_steps": 1, "wkm.writer": "model", "rollout.slots": 1}
    method = trained.method("wkm", model, shown, **settings)
    h = method.harness
    params = method.train("knowledge", {"policy": ["sft"], "knowledge": []})

    assert h.backend.players == [{"policy": ["sft"]}, {"knowledge": []}]
    assert params == {"policy": ["policy"], "knowledge": ["knowledge_model"]}
    expert = "An expert's play:\n> walk on\ncell 1\n> right\ncell 2\n> right\ncell 3"
    assert (
        f"cell 0\n\n{expert}\n\nYour own play, which lost:\n> wait\ncell 0\n\nCompare" in asked[0]
    )
    assert "> wait\ncell 1\n\nSum up" in asked[1], "a summary must not see the step that follows"
    assert "Your own" not in asked[-1]

    actions, texts = (taught(fit.data) for fit in h.backend.fits)
    assert [y for _, _, y in actions] == ["walk on", "right", "right", "walk on"]
    assert all("cell 0\nAdvice: go right" in read for _, read, _ in actions)
    assert [y for _, _, y in texts] == ["go right", "step 2", "step 3", "go right"]
    assert "Advice" not in texts[0][1]
    assert json.loads(json.dumps(method.memory)) == {
        "entries": [["step 2", "wait", "right"], ["step 3", "right", "right"]],
        "stems": {"walk": list(chat().encode("walk on")), "right": list(chat().encode("right"))},
    }


def test_it_is_asked_what_it_was_taught():
    method, requests = knowing(**{"wkm.gamma": 1.0, "env.max_steps": 3})
    trained.play(method)
    actions, texts = method.both_examples(WON, Knowledge("hurry", {1: "a", 2: "b"}))
    for role, data in ("policy", actions), ("knowledge", texts):
        asked = [r.prompt for who, _, r in requests if who == role and not r.forced]
        assert asked == [example.history for (example,) in data]


def test_the_rule_by_hand():
    expert = dataclasses.replace(WON, steps=(Step("walk on", "cell 1"), *WON.steps[1:]))
    attempt = dataclasses.replace(WON, steps=(Step("walk", "cell 1"), Step("left", "cell 0")))
    written = write_by_rule(trained.method("wkm").prompts, expert, attempt)
    assert written == ("walk right\nright", {1: "walk\ncell 1", 2: "walk right\ncell 2"})


def test_long_plays_lose_the_ends_of_their_steps_and_keep_every_action():
    asked = []
    method = trained.method("wkm", lambda _, text, request: asked.append(request) or says("x"))
    steps = tuple(Step(f"do{i}", "x" * 99, random=False) for i in range(12))
    long = dataclasses.replace(WON, steps=steps)
    trained.run(method, write_by_model(method.prompts, method.config.wkm, long, long))
    assert len(asked[0].prompt) > 512 - 16 - 2 * len(steps)
    assert all(chat().decode(asked[0].prompt).count(f"> do{i}\n") == 2 for i in range(12))


def test_the_longest_texts_fit_the_context_and_the_advice_stays():
    read = []

    def model(role, text, request):
        read.append(text)
        return says(chat().decode(request.forced) + ("x" if role == "policy" else "y") * 99)

    method = trained.method("wkm", model, **{"prompt.context_length": 160})
    method.memory = knowing()[0].memory
    assert len(trained.play(method, "z" * 999).steps) == 8
    assert all(f"Advice: {'y' * 16}" in text for text in read[1:])


@pytest.mark.parametrize(
    ("env", "gamma"),
    [
        ({"name": "alfworld"}, 0.4),
        ({"name": "webshop"}, 0.5),
        ({"name": "agentgym", "game": "scienceworld"}, 0.7),
    ],
)
def test_gamma_follows_the_benchmark(env, gamma):
    assert trained.method("wkm", **{f"env.{k}": v for k, v in env.items()}).gamma == gamma


def test_a_model_from_scratch_is_never_silently_given_the_rule():
    config = resolve(smoke.get_config(), {"method.name": "wkm", "wkm.writer": "model"})
    with pytest.raises(UserError, match=r"set wkm\.writer to rule"), inputs.for_training(config):
        pass
