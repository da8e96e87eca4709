"""Worked examples, and what holds for every prompting method."""

import importlib
import json
import random

import pytest

from comap_jax import methods
from comap_jax.config import resolve
from comap_jax.configs.sweeps import main_qwen3_4b
from comap_jax.core.worked_examples import goal_words
from comap_jax.data.episodes import Episode, Step
from comap_jax.errors import UserError
from comap_jax.runner import build, inputs
from tests import prompted, scripted


def demonstration(observation, *steps, success=True):
    return Episode("train/0", success, float(success), observation, steps)


def first_turns(demonstrations, **settings):
    settings = {"data.demonstrations": "file", "prompting.examples": 1, **settings}
    react = prompted.method("react", lambda _: "right", settings, demonstrations=demonstrations)
    return prompted.evaluate(react)[2][0].turns


def test_examples_precede_the_task_and_a_thought_stays_in_the_history():
    answer = prompted.in_turn(*(f"Thought: step {n}\nAction: walk" for n in range(3)))
    settings = {"prompting.examples": 1, "prompting.pool": 3, "prompt.thoughts": True}
    react = prompted.method("react", answer, settings)
    assert react.harness.costs.expert_queries == 9  # Three corridors, not `data.episodes`.
    react.memory = json.loads(json.dumps(react.memory))
    record, (episode,), asked = prompted.evaluate(react)

    assert asked[1].turns == [
        "An example:\ncell 0",
        *("Action: right", "cell 1", "Action: right", "cell 2", "Action: right"),
        "cell 3\n\nBefore each action, think briefly about what you know and what to do next.\n\n"
        "Now your own task:\ncell 0",
        *("Thought: step 0\nAction: walk", "cell 1"),
    ]
    assert (episode.success, episode.steps[2].thought, len(asked)) == (True, "step 2", 3)
    assert (record["acting_costs"]["expert_queries"], record["delta_f1"]) == (0, None)


def test_without_examples_the_prompt_is_the_one_that_policies_are_trained_on():
    react = prompted.method("react", lambda _: "right")
    assert prompted.evaluate(react)[2][0].request.prompt == react.prompts.start("cell 0").tokens


def test_an_example_is_a_clean_win_if_there_is_one_and_never_shows_a_random_step():
    lost = demonstration("cell 0", Step("left", "cell -1"), success=False)
    noisy = demonstration("cell 0", Step("walk", "cell 1"), Step("wait", "cell 1", random=True))
    clean = demonstration("elsewhere", Step("right", "cell 3"))
    assert first_turns([lost, noisy, clean], **{"prompting.pool": 1})[1] == "right"
    assert first_turns([lost, noisy])[1:] == ["walk", "cell 1\n\nNow your own task:\ncell 0"]


def test_a_long_example_is_cut_between_turns():
    long = demonstration("cell 0", *(Step("right", f"cell {n}") for n in range(1, 99)))
    turns = first_turns([long], **{"prompting.example_tokens": 21})
    assert turns[1:] == ["right", "cell 1", "right", "cell 2\n\nNow your own task:\ncell 0"]


def test_an_example_that_fits_whole_comes_before_a_nearer_one_that_loses_its_end():
    near = demonstration("cell 0", *[Step("walk", "on")] * 9)
    far = demonstration("far " * 12, Step("finish", "won"))  # It begins with over half the limit.
    assert first_turns([near, far])[1] == "walk"
    turns = first_turns([near, far], **{"prompting.example_tokens": 24})
    assert (turns[0].count("far"), turns[1]) == (12, "finish")


def test_no_solution_of_a_held_out_task_is_an_example(tmp_path):
    def read(*episodes):
        (path := tmp_path / "own.jsonl").write_text(
            "\n".join(json.dumps(e.to_json()) for e in episodes)
        )
        data = {"demonstrations": str(path), "unlisted": True}
        config = resolve({"method.name": "react", "data": data})
        return build.load_demonstrations(config, scripted.Corridors())

    leak = Episode("tuning/0", True, 1.0, "cell 0", (Step("leak", "cell 3"),))
    logged = Episode("log-17", True, 1.0, "elsewhere", (Step("walk", "cell 1"),))
    assert first_turns(read(leak, logged), **{"prompting.examples": 2})[1:-1] == ["walk"]
    with pytest.raises(UserError, match="held-out task"):
        read(leak)


@pytest.mark.parametrize("benchmark", main_qwen3_4b.BENCHMARKS)
def test_the_papers_configs_give_a_baseline_the_room_that_comap_has(benchmark):
    config = importlib.import_module(f"comap_jax.configs.{benchmark}_qwen3_4b").get_config()
    action, state = config.prompt.max_action_tokens, config.prompt.max_observation_tokens
    assert config.itp_i.forecast_tokens >= action + state
    assert config.itp_i.reply_tokens >= action + 128
    assert config.prompt.max_reflection_tokens >= action
    config.proplay.embedder = "words"
    for name in prompted.METHODS:
        named = resolve(config, {"method.name": name})
        harness = scripted.method(named, scripted.Backend(prompted.CHAT)).harness
        assert config.prompt.context_length + harness.extra_context <= 40960


def test_the_example_is_mostly_of_the_same_kind_of_task():
    env, matches = scripted.ENV, 0
    react = prompted.method("react", None, {"prompting.examples": 1}, env)
    for number in range(24):  # Household's six kinds of task take turns, so chance gives 4.
        policy = react.agent(env.start(f"tuning/{number}").observation).policy
        text = prompted.CHAT.decode(policy.few_shot_prefix)
        (shown,) = (e for e in react.memory["examples"] if e["initial_observation"] in text)
        matches += int(shown["task_id"].removeprefix("train/")) % 6 == number % 6
    assert matches >= 16


@pytest.mark.parametrize(
    "observation",
    [
        "You see a desk 1.\n\nYour task is to: heat some egg.",
        "This room has desk 1.\nGoal: heat some egg.",
        "Your task is to heat some egg.\nThis room is called the hall.",
        "WebShop [SEP] Instruction: [SEP] Heat some egg [SEP] Search",
        "Request: heat some egg\nTool oven: warms things",
        "heat some egg",
    ],
)
def test_the_goal_is_found_in_each_benchmarks_first_observation(observation):
    assert goal_words(observation) == ["heat", "some", "egg"]


@pytest.mark.parametrize("world_model", ["trained", "prompted"])
@pytest.mark.parametrize("name", prompted.METHODS)
def test_no_request_outgrows_the_context(name, world_model, monkeypatch):
    monkeypatch.setattr("comap_jax.core.harness._WIDENING", 1)  # No slack from rounding up.
    rng, babble = random.Random(f"{name} {world_model}"), "2 " + "word " * 200

    class Wordy(scripted.Corridor):
        def step(self, action):
            return scripted.Outcome(babble[: rng.choice([9, 999])], 0.0, False, False)

    limits = {f"prompt.max_{kind}_tokens": rng.randint(4, 30) for kind in ("action", "observation")}
    settings = {
        **limits,
        "prompt": {"context_length": 180, "max_reflection_tokens": 30, "thoughts": True},
        "env.max_steps": 25,
        "data.demonstrations": "file",
        "prompting": {"examples": 2, "example_tokens": 90, "world_model": world_model},
        "reflexion": {"trials": 5, "note_tokens": 40, "repeats": 99},
        "rap": {"simulations": 1, "depth": 3, "samples": 1},
        "itp_i": {"forecast_tokens": 40, "reply_tokens": 40},
    }
    shown = [demonstration(babble, *[Step("go", "on")] * 99)] * 2
    env = scripted.Corridors(lambda task: Wordy())
    built = prompted.method(name, lambda _: babble, settings, env, shown)
    sizes = [len(a.request.prompt) + a.request.max_tokens for a in prompted.evaluate(built)[2]]
    assert 300 < max(sizes) <= 180 + built.harness.extra_context


def test_a_model_with_too_few_positions_is_refused():
    with pytest.raises(UserError, match="the model has 40960 positions"):
        prompted.method("react", None, {"prompting": {"examples": 2, "example_tokens": 20_000}})


def test_without_examples_or_training_no_expert_is_needed(monkeypatch):
    env = scripted.Corridors()
    env.has_expert = False
    monkeypatch.setattr(inputs, "open_env", lambda *_: env)
    config = resolve({"method.name": "react", "prompting.examples": 0})
    with inputs.for_training(config):
        assert build.load_demonstrations(config, env) == []
    for more in {"prompting.examples": 1}, {"method.name": "rap"}:
        with (
            pytest.raises(UserError, match="no expert"),
            inputs.for_training(resolve(config, more)),
        ):
            pass


def test_the_world_model_learns_rollouts_as_they_were_sampled_and_without_examples():
    settings = {"warm_start.rollouts": 1, "prompting.examples": 1, "prompting.pool": 1}
    rap = prompted.method("rap", lambda _: "ri|ght", settings)
    params, backend = rap.warm_start({"policy": ["a"], "world_model": ["b"]}), rap.harness.backend
    assert params == {"policy": ["a"], "world_model": ["b", "world_model"]}

    chat, ((term, history, action, target, *_),) = prompted.CHAT, backend.fits[0].data[0][0]
    assert (term, history) == ("state", rap.prompts.start("cell 0").tokens)
    assert action == chat.encode("ri") + chat.encode("ght") + chat.to_user
    assert chat.decode(target) == "cell 1"
    assert "An example" in prompted.Asked.of(backend.requests[0]).turns[0]


def test_only_methods_that_train_a_world_model_share_a_warm_start():
    def key(name, **settings):
        config = resolve({"method.name": name, "prompting": settings})
        return methods.load(name).warm_start_key(config)

    assert key("rap") == key("itp_i") == key("imagine_and_act") != key("comap")
    assert key("rap") != key("rap", examples=0)
    assert key("react") is key("reflexion") is key("rap", world_model="prompted") is None
    assert len({prompted.method(name, None).reserve() for name in prompted.METHODS}) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method.name": "sft"}, "sft trains its policy, so it cannot run on model.url"),
        ({"method.name": "rap", "prompting.world_model": "trained"}, "rap trains its world_model"),
        ({"method.name": "react", "init_from": "run"}, "leave out init_from"),
    ],
)
def test_on_a_server_nothing_is_trained_or_inherited(settings, cause):
    served = {"model.url": "http://127.0.0.1:1/v1"}
    with pytest.raises(UserError, match=cause):
        resolve(served, settings)
    for name in prompted.METHODS:
        assert methods.load(name).roles(resolve(served, {"method.name": name})) == ()
