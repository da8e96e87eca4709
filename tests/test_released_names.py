"""The names that commit 8771f87 released still work. `stored/released_names.json` lists them."""

import dataclasses
import inspect

import pytest

import comap_jax
from comap_jax import configs, envs, main, methods
from comap_jax.config import default_config, resolve
from comap_jax.configs import sweeps
from comap_jax.errors import EnvFault
from comap_jax.inference.language_model import LanguageModel
from comap_jax.runner.interactive import InteractiveAgent
from comap_jax.types import Flag, flatten
from tests.runs import RELEASED, lines, manifest, results

DEFAULTS = dict(flatten(RELEASED["keys"]))
CHANGED = {
    **{"eval.stages": "last", "rounds.labels": "gate"},
    **{"lookahead.candidates": 3, "lookahead.depth": 15},  # They are comap_search's now.
    **{"train.attention": "auto", "train.remat": None},
}


def test_every_key_has_its_default():
    now = dict(flatten(default_config()))
    assert len(DEFAULTS) == 236
    assert {key: now[key] for key in DEFAULTS} == DEFAULTS | CHANGED


def test_every_key_is_taken_from_a_file_and_from_a_flag():
    typed = {key: Flag(value) for key, value in DEFAULTS.items()}
    for layer in DEFAULTS, typed:
        assert DEFAULTS.items() <= resolve(layer).values.items()


@pytest.mark.parametrize("name", RELEASED["stages"])
def test_every_method_has_its_stages_and_keeps_its_runtime_keys(name):
    config = resolve({"method.name": name})
    assert methods.load(name).stages(config) == RELEASED["stages"][name]
    assert set(config.defining_keys()).isdisjoint(RELEASED["runtime_keys"])


def test_the_command_line_has_its_modes_flags_ablations_and_configs():
    assert set(RELEASED["modes"]) <= set(main.MODES)
    assert set(RELEASED["flags"]) <= set(main.parser().format_help().replace(",", " ").split())
    assert set(RELEASED["ablations"]) <= set(methods.load("comap").ablations)
    assert set(RELEASED["configs"]) <= set(configs.shipped())
    assert set(RELEASED["sweeps"]) <= set(sweeps.shipped())


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (comap_jax.make_env, "name options"),
        (comap_jax.load_model, "name dtype revision"),
        (comap_jax.load_agent, "workdir stage overrides"),
        (InteractiveAgent.reset, "self observation seed"),
        (InteractiveAgent.draft, "self"),
        (InteractiveAgent.imagine, "self action"),
        (InteractiveAgent.reflect, "self draft imagined"),
        (InteractiveAgent.act, "self"),
        (InteractiveAgent.observe, "self observation action"),
        (LanguageModel.logits, "self token_ids"),
        (LanguageModel.generate, "self prompts max_new_tokens temperature top_p seed stop_ids"),
    ],
)
def test_a_function_begins_with_its_arguments(function, arguments):
    names = arguments.split()
    assert list(inspect.signature(function).parameters)[: len(names)] == names


def test_an_environment_has_its_members():
    members, env = RELEASED["members"], comap_jax.make_env("household")
    game = env.start(env.tasks("train")[0])
    for value, name in (env, "Environment"), (game, "Game"), (game.step("look"), "Outcome"):
        assert isinstance(value, getattr(envs, name))
        assert [member for member in members[name] if not hasattr(value, member)] == []
    assert dataclasses.astuple(envs.Outcome("a", 1.0, True, False))[:4] == ("a", 1.0, True, False)
    assert issubclass(EnvFault, OSError) and issubclass(comap_jax.UserError, Exception)


def test_a_workdir_has_its_files_and_fields(smoke_run):
    assert set(RELEASED["files"]) <= {path.name for path in smoke_run.iterdir()}
    run = results(smoke_run)
    episodes = [episode for path in smoke_run.glob("episodes/*/*") for episode in lines(path)]
    found = {
        "config.json": manifest(smoke_run),
        "results.json": run,
        "costs": run["costs"]["training"],
        "held_out": run["held_out"][-1],
        "evaluation": run["evaluations"][-1],
        "episode": episodes[0],
        "step": {name for episode in episodes for step in episode["steps"] for name in step},
    }
    for place, names in RELEASED["fields"].items():
        assert set(names) <= set(found[place]), place
