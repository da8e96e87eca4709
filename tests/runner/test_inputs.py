import contextlib
import json
import types

import pytest

from comap_jax.config import resolve
from comap_jax.data.episodes import Episode, Step
from comap_jax.errors import UserError
from comap_jax.runner import inputs
from tests import scripted


@pytest.fixture
def env(monkeypatch):
    env = scripted.Corridors()
    monkeypatch.setattr(inputs, "make_env", lambda *_, **__: env)
    return env


def refusal(message):
    return pytest.raises(UserError, match=message) if message else contextlib.nullcontext()


@pytest.mark.parametrize(
    ("key", "value"), [("workers", "2"), ("task_types", 5), ("seed", None), ("name", "webshop")]
)
def test_options_do_not_bypass_the_checks_of_a_key(key, value):
    with pytest.raises(UserError, match=f"--config.env.{key}"):
        inputs.open_env(resolve({"env.options": json.dumps({key: value})}), ())


def test_options_may_give_a_factory_its_own_step_limit(monkeypatch):
    monkeypatch.setattr(inputs, "make_env", lambda _, **options: options)
    config = resolve({"env.seed": 1, "env.options": '{"max_steps": 3}'})
    assert inputs.open_env(config, ()) == {"seed": 1, "max_steps": 3}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({}, None),
        ({"prompting.examples": 1}, "has no tasks"),
        ({"method.name": "rap"}, "has no tasks"),
        ({"model.name": "scratch-micro", "model.lora_rank": 0}, "has no tasks"),
    ],
)
def test_training_tasks_are_needed_only_to_learn_or_for_examples(env, more, message):
    env.tasks = lambda split: ["test/0"] if split == "test" else []
    config = resolve({"method.name": "react", "prompting.examples": 0, "eval.splits": ("test",)})
    with refusal(message), inputs.for_training(config := resolve(config, more)):
        assert "training tasks" in inputs.fingerprints(config, env, training=True)


@pytest.mark.parametrize("method", ["comap", "sft", "wkm", "itp_r"])
def test_only_comap_needs_demonstrations_that_stand_in_for_an_expert(env, tmp_path, method):
    env.has_expert = False
    episode = Episode("elsewhere", True, 1.0, "cell 0", (Step("right", "cell 1"),))
    (path := tmp_path / "own.jsonl").write_text(json.dumps(episode.to_json()))
    settings = {"method.name": method, "data.demonstrations": str(path), "eval.splits": ("tuning",)}
    settings["data.unlisted"] = True
    with (
        refusal("`task_id` of a training task" if method == "comap" else None),
        inputs.for_training(config := resolve(settings)),
    ):
        assert inputs.read_demonstrations(config, env) == [episode]
        scripted.method(config, scripted.Backend(scripted.chat()), env, [episode])


@pytest.mark.parametrize(
    ("then", "now", "message"), [("a", "a", None), (None, "a", None), ("a", "b", "other game data")]
)
def test_a_run_is_evaluated_only_on_the_data_that_it_began_with(env, then, now, message):
    def fingerprints(data):
        env.fingerprint = lambda: data
        return inputs.fingerprints(resolve(), env, training=False)

    assert list(fingerprints(None)) == ["game rules"]
    manifest = {"fingerprints": fingerprints(then)}
    run = types.SimpleNamespace(path="run", holds_run=True, read_manifest=lambda: manifest)
    with refusal(message):
        inputs.check_unchanged(run, fingerprints(now))
