"""What holds for all the skill methods, and the controls that must fail."""

import ast
import copy
import inspect
import json
import re
import sys

import markdown_it
import pytest

from comap_jax import methods
from comap_jax.config import resolve
from comap_jax.core import UserError
from comap_jax.core.skills import embedding, summaries
from comap_jax.inference.requests import Reply
from tests import scripted, vaults
from tests.prompted import CHAT
from tests.vaults import evaluate, prompts, train

VARIANTS = {
    **{name: (name, {}) for name in vaults.METHODS},
    "flat_brain": ("evolving_brain", {"method.ablations": ("flat",)}),
    "flat_pyramid": ("skill_pyramid", {"method.ablations": ("flat",)}),
    "tree": ("harness_search", {"harness_search.tree": True}),
}
WRITING = "draft", "edit", "reflect", "log", "skill", "atomic", "abstract", "trap", "plan", "domain"
SHORT = {"context_length": 128, "max_action_tokens": 8, "max_observation_tokens": 16}
SHORT["max_reflection_tokens"] = 8


def long_vault(task):
    (game := vaults.Vault(task)).observation += "\n" + " so" * 200
    return game


@pytest.fixture(params=VARIANTS)
def make(request):
    name, settings = VARIANTS[request.param]
    return lambda more=None, **replies: vaults.method(name, settings | (more or {}), **replies)


@pytest.mark.parametrize("name", vaults.METHODS)
def test_a_method_imports_what_a_plug_in_may(name):
    tree = ast.parse(inspect.getsource(inspect.getmodule(methods.load(name))))
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    others = {m for m in modules if m.partition(".")[0] not in sys.stdlib_module_names}
    assert others - {"msgspec"} == {"comap_jax.core", "comap_jax.core.skills"}


def test_the_start_is_react_and_is_evaluated_as_the_last_stage_is(make):
    built, react = train(make(), ["start"]), vaults.method("react")
    assert evaluate(built)["success_rate"] == evaluate(react)["success_rate"] == 0
    assert built.harness.backend.requests == react.harness.backend.requests
    first, *_, last = built.stages(config := built.config)
    assert built.evaluated_splits(config, first) == built.evaluated_splits(config, last)


def test_the_rules_are_learned_on_train_and_evaluation_changes_nothing(make):
    built = train(make())
    assert built.rows[0]["success_rate"] == 0.5  # Those that state their rule.
    memory, written = copy.deepcopy(built.memory), prompts(built, *WRITING)
    record = evaluate(built)
    assert (record["success_rate"], record["unreadable_share"]) == (1, 0)
    assert record["writer_replies"] == len(written) > 0
    assert (built.memory, prompts(built, *WRITING)) == (memory, written)
    assert all(vaults.rule(colour) in built.document() for colour in vaults.WORDS)
    assert not built.harness.warnings and built.privileges(built.config) == ["reward"]


def test_no_evaluated_task_reaches_the_writer(make):
    built, in_training = make(), ""
    for stage in built.stages(built.config):
        in_training += " ".join(train(built, [stage]).asked)
        evaluate(built)
        assert "test number" in built.asked[-1]
        built.asked.clear()
    assert set(re.findall(r"(\w+) number \d", in_training)) == {"train"}


def test_a_writer_that_is_shown_no_episodes_gains_nothing(make, monkeypatch):
    monkeypatch.setattr(summaries, "digest", lambda *_: ())
    record = evaluate(train(make()))
    assert record["success_rate"] == 0 < record["writer_replies"]


def test_shuffled_skills_gain_nothing(make):
    """The memory keeps its form and its words, and each colour gets the other's."""
    built, other = train(make()), {"plum": "fig", "fig": "plum"}
    shuffled = vaults.RULE.sub(lambda m: vaults.rule(m[1], other[m[2]]), json.dumps(built.memory))
    built.memory = json.loads(shuffled)
    assert evaluate(built)["success_rate"] == 0


def test_unreadable_replies_change_nothing_and_are_counted(make):
    built = train(make(**dict.fromkeys(WRITING, "As a language model, I like vaults.")))
    record = evaluate(built)
    assert (record["success_rate"], record["unreadable_share"]) == (0, 1)
    assert record["writer_unreadable"] == len(prompts(built, *WRITING))
    assert "No reply of the writer could be read" in built.harness.warnings[0]
    start = train(make(), ["start"]).memory
    assert all(built.memory.get(key) == start.get(key) for key in ("lines", "skills", "problems"))


def test_training_samples_as_rollouts_do(make):
    built = train(make({"rollout.temperature": 0.3, "eval.temperature": 0.9}))
    assert {request.temperature for request in built.harness.backend.requests} == {0.3}


def test_every_question_fits_the_room_that_was_asked_for(make):
    """The scripted engine refuses a longer one."""
    built = make({"prompt": SHORT, "skills": {"advice_tokens": 40, "reading_tokens": 600}})
    built.harness.extra_context = built.extra_context_tokens()  # Without the rounding up.
    assert evaluate(train(built))["writer_replies"]


def test_the_longest_step_fits_the_room_that_was_asked_for(make, monkeypatch):
    """The history, the advice and each reply are as long as they may be."""
    notes, memory = "Need: new\n" + " so" * 188, train(make()).memory
    limits = {"advice_tokens": 300, "reading_tokens": 1, "reply_tokens": 200}
    settings = {"prompt": SHORT | {"markov": True, "cut": True}, "skills": limits}
    built = make(settings, notes=notes, **dict.fromkeys(("merge", "think", "action"), " so" * 999))
    built.memory = memory | {"lines": ["think = true", "review = true", " so" * 999]}
    built.spelled = lambda skills, *_: " so" * 300 * any(skills)
    built.harness.extra_context = built.extra_context_tokens()
    monkeypatch.setattr(vaults.Vaults, "start", lambda _, task: long_vault(task))
    evaluate(built)
    assert max(len(request.prompt) for request in built.harness.backend.requests) > 400


@pytest.mark.parametrize("name", ["evolving_brain", "harness_search"])
def test_a_servers_reply_beyond_its_limit_does_not_grow_the_next_prompts(name):
    built = train(vaults.method(name, edit="add: think = true"))
    long = Reply(CHAT.encode("Need: new\n" + "so " * 4000), (), CHAT.to_user[0], 0.0)
    act = built.agent("Task: go").act(built.prompts.start("Task: go"))
    replies = [long] * (2 if name == "evolving_brain" else 1)
    _, requests = scripted.drive(act, [*replies, long._replace(tokens=CHAT.encode("go"))])
    assert max(len(request.prompt) for request in requests) < built.config.skills.advice_tokens


def test_what_a_model_wrote_stays_text_in_the_markdown(make):
    hostile = "``` <script>x()</script> ![a](b) [c](d) ````` # {x}"

    def writes(text):
        closing = vaults.model(text).replace("add:", "add: ````````\nadd:")
        return closing.replace(" at the", f" {hostile} at the")

    document = train(make(**dict.fromkeys(WRITING, writes))).document()
    tokens = markdown_it.MarkdownIt().parse(document)
    assert any(hostile in token.content for token in tokens if token.type == "fence")
    outside = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in outside} == {"text"}
    assert not any("script" in token.content for token in tokens if token.type != "fence")


def test_another_embedder_is_refused(monkeypatch):
    built = train(vaults.method("skill_pyramid"))
    monkeypatch.setattr(embedding.WordCounts, "fingerprint", "other")
    with pytest.raises(UserError, match=r"another skills\.embedder"):
        evaluate(built)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"writer_model": "big"}, "Set both"),
        ({"writer_url": "http://localhost/v1"}, "Set both"),
        ({"writer_url": "http://me:secret@localhost/v1", "writer_model": "big"}, "password"),
        ({"writer_options": "[1]"}, "skills.writer_options must be"),
    ],
)
def test_a_bad_writer_is_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        resolve({"method.name": "skill_adam", "skills": settings})
