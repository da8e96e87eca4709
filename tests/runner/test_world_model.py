"""What `load_world_model` returns."""

import concurrent.futures
import contextlib
import importlib
import json
import math
import random
import shutil
from pathlib import Path

import pytest

import comap_jax
from comap_jax import UserError
from comap_jax.config import resolve
from comap_jax.core.agent import PREDICT
from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs import ENVIRONMENTS, Environment
from comap_jax.envs.custom.environment import Custom
from comap_jax.inference.requests import Reply
from comap_jax.main import main
from comap_jax.runner import inputs, wording
from comap_jax.runner.world_model import InteractiveWorldModel
from comap_jax.schema import EnvConfig
from tests import prompted, trained
from tests.model.test_parity import reference, reference_logits
from tests.scripted import ENV
from tests.stored_runs import store


def real_steps(count):
    """(history, action, observation), from episodes with random actions in them."""
    steps = []
    for task in ENV.tasks("tuning")[:count]:
        episode = demonstrate(ENV, task, 8, noise=0.3)
        history = [episode.initial_observation]
        for step in episode.steps:
            steps.append((history, step.action, step.observation))
            history = [*history, step.action, step.observation]
    return random.Random(0).sample(steps, len(steps))


STEPS = real_steps(6)
HISTORIES, ACTIONS, OBSERVATIONS = zip(*STEPS, strict=True)
OPENING = HISTORIES[0][:1]


@pytest.fixture(scope="module")
def model(smoke_run):
    with comap_jax.load_world_model(smoke_run) as loaded:
        yield loaded


def assert_same(predictions, expected):
    assert [p.observation for p in predictions] == [p.observation for p in expected]
    scores = ([p.log_probability for p in side] for side in (predictions, expected))
    assert next(scores) == pytest.approx(next(scores), abs=1e-3)


def test_a_batch_equals_its_single_calls_from_any_thread(model):
    assert len(STEPS) > 2 * model.config.rollout.slots
    batch = model.predict(HISTORIES, ACTIONS)
    assert len({round(p.log_probability, 2) for p in batch}) > 10
    assert {(p.reward, p.done, p.success) for p in batch} == {(None, None, None)}
    for threads in 1, 6:
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            singles = pool.map(lambda step: model.predict([step[0]], [step[1]])[0], STEPS)
            assert_same(list(singles), batch)
    assert model.predict([], []) == model.rollout([], []) == model.log_probability([], [], []) == []


def test_it_predicts_what_the_agent_imagines(model, smoke_run):
    with contextlib.closing(comap_jax.load_agent(smoke_run)) as agent:
        for history, action, _ in STEPS[:4]:
            agent.reset(history[0])
            for taken, seen in zip(history[1::2], history[2::2], strict=True):
                agent.observe(seen, taken)
            assert model.predict([history], [action])[0].observation == agent.imagine(action)


def test_a_rollout_equals_predictions_that_are_fed_back(model):
    plans = [ACTIONS[:3], [], ACTIONS[3:5]]
    rollouts = model.rollout(HISTORIES[:3], plans)
    for history, plan, predictions in zip(HISTORIES, plans, rollouts, strict=False):
        for action, prediction in zip(plan, predictions, strict=True):
            assert_same(model.predict([history], [action]), [prediction])
            score = model.log_probability([history], [action], [prediction.observation])
            assert score == pytest.approx([prediction.log_probability], abs=1e-3)
            history = [*history, action, prediction.observation]


def test_a_history_is_read_once_within_a_call_and_between_calls(model):
    history = max(HISTORIES, key=len)
    history, spent = [history[0] + " Hurry.", *history[1:]], []
    for actions in ["look"], ["inventory", "go to shelf 1", "go to desk 1"]:
        before = model.costs.prompt_tokens
        model.predict([history] * len(actions), actions)
        spent.append(model.costs.prompt_tokens - before)
    assert spent[1] < spent[0] / 2


def test_an_export_works_alone_and_agrees_with_transformers(model, smoke_export, monkeypatch):
    import scipy.special
    import transformers

    monkeypatch.setattr(inputs, "open_env", None)
    steps = [step for step in STEPS if model.can_score(step[2])][:6]
    scores = model.log_probability(*zip(*steps, strict=True))
    with comap_jax.load_world_model(smoke_export) as exported:
        assert exported.stage == model.stage
        assert_same(*(each.predict(HISTORIES[:6], ACTIONS[:6]) for each in (exported, model)))
        assert exported.log_probability(*zip(*steps, strict=True)) == pytest.approx(
            scores, abs=1e-3
        )

    folder = smoke_export / "world_model"
    tokenizer, theirs = transformers.AutoTokenizer.from_pretrained(folder), reference(folder)
    system = f"{ENV.instruction}\nReply with one command and nothing else."
    for (history, action, observation), score in zip(steps, scores, strict=True):
        messages = [{"role": "system", "content": system}]
        for i, text in enumerate([*history, action, observation]):
            role, content = ("assistant", text) if i % 2 else ("user", ENV.condense(text))
            messages.append({"role": role, "content": content})
        start = len(tokenizer.apply_chat_template(messages[:-1]).input_ids)
        ids = tokenizer.apply_chat_template(messages).input_ids
        log_probs = scipy.special.log_softmax(reference_logits(theirs, ids), axis=-1)
        expected = sum(log_probs[i - 1, ids[i]] for i in range(start, len(ids)))
        assert score == pytest.approx(expected, abs=2e-3)


def rewritten(export, folder, change):
    shutil.copytree(export / "world_model", folder)
    record = json.loads((folder / "comap_jax.json").read_text())
    (folder / "comap_jax.json").write_text(json.dumps(change(record)))
    return folder


def test_an_export_of_the_first_format_still_opens(model, smoke_export, tmp_path):
    def first(record):
        kept = {key: record[key] for key in ("role", "stage", "model_revision", "config")}
        return {"format_version": 1, **kept}

    with comap_jax.load_world_model(rewritten(smoke_export, tmp_path / "a", first)) as exported:
        assert_same(*(each.predict(HISTORIES[:3], ACTIONS[:3]) for each in (exported, model)))


def test_an_export_runs_no_code_that_the_user_has_not_named(model, smoke_export, tmp_path):
    def own_game(record):
        record["config"]["env"]["name"] = "absent_game:Env"
        return record | {"wording": {"instruction": ENV.instruction, "condenses": True}}

    folder = rewritten(smoke_export, tmp_path / "a", own_game)
    with pytest.raises(UserError, match=r"(?s)have not named.*prompt\.condense"):
        comap_jax.load_world_model(folder)
    with comap_jax.load_world_model(folder, overrides={"prompt.condense": False}) as exported:
        condensed = exported.predict([[ENV.condense(OPENING[0])]], ["look"])
    assert_same(condensed, model.predict([OPENING], ["look"]))


def test_a_wrong_source_is_named(smoke_run, smoke_export, tmp_path):
    newer = rewritten(smoke_export, tmp_path / "newer", lambda r: r | {"format_version": 99})
    for arguments, cause in [
        ((tmp_path,), "neither a run nor an export"),
        ((None,), "path must be"),
        ((smoke_run, 1), "stage must be"),
        ((smoke_run, "round_9"), "has not finished 'round_9'"),
        ((smoke_export, "warm_start"), "alone"),
        ((smoke_export, None, {"prompt.markov": True}), "cannot be changed"),
        ((smoke_export / "policy",), "Give the export's world_model"),
        ((newer,), "format version 99"),
        ((rewritten(smoke_export, tmp_path / "list", list),), "damaged"),
        ((store(tmp_path / "sft"),), "sft has no world model"),
    ]:
        with pytest.raises(UserError, match=cause):
            comap_jax.load_world_model(*arguments)


@pytest.mark.parametrize(
    ("call", "arguments", "cause"),
    [
        ("predict", ("A room.", ["look"]), "histories must be a list"),
        ("predict", (["A room."], ["look"]), r"histories\[0\] must be a list"),
        ("predict", ([OPENING], "look"), "actions must be a list"),
        ("predict", (None, []), "histories must be a list"),
        ("predict", ([[]], ["look"]), "has 0 texts"),
        ("predict", ([[*OPENING, "look"]], ["look"]), "has 2 texts"),
        ("predict", ([OPENING], ["look", "look"]), "1 histories, but 2 actions"),
        ("predict", ([OPENING], [7]), r"actions\[0\] must be a string"),
        ("predict", ([[b"A room."]], ["look"]), r"histories\[0\]\[0\] must be a string"),
        ("predict", ([["\ud800"]], ["look"]), "surrogate"),
        ("predict", ([["x" * (2**22 + 1)]], ["look"]), "4,194,304 characters"),
        ("predict", ([OPENING], ["look " * 10**5]), "max_action_tokens"),
        ("rollout", ([OPENING], ["look"]), r"plans\[0\] must be a list"),
        ("rollout", ([OPENING], []), "but 0 plans"),
        ("rollout", ([OPENING], [["look", "é" * 99]]), "max_action_tokens"),
        ("log_probability", ([OPENING], ["look"], []), "but 0 observations"),
        ("log_probability", ([OPENING], ["look"], [None]), "must be a string"),
        ("log_probability", ([OPENING], ["look"], ["é" * 13]), "cannot be scored whole"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_work(model, call, arguments, cause):
    before = model.costs.prompt_tokens
    with pytest.raises(UserError, match=cause):
        getattr(model, call)(*arguments)
    assert model.costs.prompt_tokens == before


def test_the_longest_history_action_and_observation_fit_together(model):
    limits = model.config.prompt
    action, observation = "~" * limits.max_action_tokens, "~" * limits.max_observation_tokens
    histories = [[*OPENING, *["look", "~" * n] * 60] for n in range(1, 12)]
    assert max(model.log_probability(histories, [action] * 11, [observation] * 11)) < -24


def opened(method):
    return InteractiveWorldModel(method, {}, contextlib.ExitStack())


def says_cell_3(role, prompt, request):
    """The heads say that the step wins, for a reward of a half, once they have read its state."""
    assert role == "world_model"
    sure = 9.0 if prompt.endswith("cell 3") else -9.0
    tokens, stop = trained.chat().encode("cell 3"), trained.chat().to_agent[0]
    tokens = () if request.probe else tokens
    probed = [0.0, -9.0, sure, sure, 0.0, 0.5] * bool(request.probe)
    return Reply(tokens, (-0.01,) * len(tokens), stop, 0.0, -0.01, probed=probed)


@pytest.mark.parametrize("ablation", [None, "frozen_world_model", "shuffled_predictions"])
def test_comap_searchs_heads_give_the_reward_the_end_and_the_win(ablation):
    method = trained.method(
        "comap_search", says_cell_3, **{"method.ablations": ablation and [ablation]}
    )
    with opened(method) as model:
        ((text, score, *outcome),) = model.predict([["cell 2"]], ["right"])
    assert model.predicts_outcomes and (text, outcome) == ("cell 3", [0.5, True, True])
    assert score == pytest.approx(-0.01 * (1 + len(trained.chat().encode(text))))
    with pytest.raises(UserError, match="closed"):
        model.predict([["cell 2"]], ["right"])


@pytest.mark.parametrize(
    ("name", "ablations"),
    [("comap", ["no_future_state"]), ("comap", ["no_reflection"]), ("itp_r", None), ("rap", None)],
)
def test_a_trained_world_model_opens_whether_or_not_its_agent_uses_it(name, ablations):
    with opened(trained.method(name, says_cell_3, **{"method.ablations": ablations})) as model:
        (prediction,) = model.predict([["cell 2"]], ["right"])
    assert (prediction.observation, prediction.done) == ("cell 3", None)
    assert not model.predicts_outcomes


def test_heads_alone_are_no_world_model():
    with pytest.raises(UserError, match="no world model"):
        opened(trained.method("comap_search", **{"method.ablations": ["no_world_model"]}))


@pytest.mark.parametrize("name", ["imagine_and_act", "rap", "itp_i"])
def test_a_prompted_world_model_asks_the_policy(name):
    def answer(asked):
        assert (asked.request.role, asked.turns) == ("policy", ["cell 0", "right", PREDICT])
        return "cell 1", math.log(0.5)

    method = prompted.method(name, answer, {"prompting.world_model": "prompted"})
    with opened(method) as model:
        (prediction,) = model.predict([["cell 0"]], ["right"])
    assert prediction[:2] == ("cell 1", pytest.approx(3 * math.log(0.5)))
    assert method.harness.backend.requests[-1].forced[-1:] == prompted.CHAT.to_user


@pytest.mark.parametrize("name", ["household", "sokoban", "frozenlake", "search_qa"])
def test_prompts_are_worded_without_the_games_as_with_them(name):
    config, env = resolve({"env.name": name, "prompt.condense": True}), comap_jax.make_env(name)
    found = wording.find(config, {}, {})
    assert found == wording.Wording.of(env)
    alone = wording.text_only(config, found)
    for task in env.tasks("train")[:5]:
        episode = demonstrate(env, task, env.max_steps, noise=0.3)
        for text in episode.initial_observation, *(step.observation for step in episode.steps):
            assert alone.condense(text) == env.condense(text) == env.condense(env.condense(text))


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_every_built_in_environment_that_condenses_can_do_so_without_its_games(name):
    module, factory = ENVIRONMENTS[name]
    classes = vars(importlib.import_module(module)).values()
    kinds = [c for c in classes if isinstance(c, type) and issubclass(c, Environment)]
    condenses = any(kind.condense not in (Environment.condense, Custom.condense) for kind in kinds)
    game = "webshop" if name == "agentgym" else None
    found = wording.built_in_condense(EnvConfig(name, game=game))
    assert bool(found) == (condenses or bool(game)), factory


def test_a_file_is_scored_by_depth(model, smoke_export, tmp_path, capsys):
    episodes = [demonstrate(ENV, task, 4, noise=0.3) for task in ("train/0", "tuning/0")]
    file = tmp_path / "episodes.jsonl"
    file.write_text("".join(json.dumps(episode.to_json()) + "\n" for episode in episodes))
    flags = ["--mode=score", f"--workdir={smoke_export}", f"--source={file}"]
    assert main([*flags, "--depth=2", f"--output={tmp_path}"]) == 0
    scores, shown = json.loads((tmp_path / "scores.json").read_text()), capsys.readouterr().out
    assert scores["episodes"] == {"train": 1, "tuning": 1}
    assert [(row["depth"], row["steps"]) for row in scores["depths"]] == [(1, 8), (2, 6)]
    expected = []
    for episode in episodes:
        history = [episode.initial_observation]
        for step in episode.steps:
            expected += model.log_probability([history], [step.action], [step.observation])
            history += step.action, step.observation
    assert scores["depths"][0]["log_likelihood"] == pytest.approx(sum(expected) / 8, abs=1e-3)
    assert "Delta-F1" in shown and "may have been trained" in shown
    assert scores["worst"] and all(case["action"] in shown for case in scores["worst"])

    Path(tmp_path, "bad").write_text("{}\n")
    for more, cause in [
        ("--depth=0", "--depth must be"),
        (f"--output={tmp_path}", "exists"),
        (f"--source={tmp_path}/bad", "Bad records"),
        (f"--source={tmp_path}/absent", "Cannot read"),
    ]:
        assert main([*flags, more]) == 2
        assert cause in capsys.readouterr().err
