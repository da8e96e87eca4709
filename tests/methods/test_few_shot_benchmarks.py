"""The prompting methods on small WebShop and ToolBench folders, with a stand-in for a server."""

import contextlib

import pytest

from comap_jax.config import method_of, resolve
from comap_jax.configs import toolbench_qwen3_4b, webshop_qwen3_4b
from comap_jax.core import Harness
from comap_jax.core.backends import ServerBackend
from comap_jax.envs import make_env
from comap_jax.evaluation import metrics
from tests import prompted
from tests.envs.toolbench import folders
from tests.envs.webshop import shops
from tests.servers import ScriptedChat

LESS = {
    "model.name": "scripted",
    "proplay.embedder": "words",
    "prompting": {"examples": 1, "pool": 2},
    "rap": {"simulations": 1, "depth": 1, "actions": 1, "votes": 1},
}


def webshop(folder):
    """Returns the config, the environment, a task, and the actions that win it."""
    shops.write_shop(folder, [shops.record(number) for number in range(10)])
    env = make_env("webshop", data_dir=folder, scheme="products")
    game, actions = env.start(task := env.tasks("test")[0]), []
    while not actions or not game.step(actions[-1]).done:
        actions.append(game.expert_action())
    return webshop_qwen3_4b.get_config(), env, task, actions


def toolbench(folder):
    folders.save_queries(folder)
    for number in 1, 2:
        folders.save_tree(folder, f"G1_answer/{number}", f"Will it snow in {number} days?")
    actions = [folders.FORECAST, folders.answer()]
    return (
        toolbench_qwen3_4b.get_config(),
        make_env("toolbench", data_dir=folder, scheme="upstream"),
        folders.TASK,
        actions,
    )


@pytest.mark.parametrize("name", prompted.METHODS)
@pytest.mark.parametrize("benchmark", [webshop, toolbench])
def test_each_method_carries_a_winning_plan_through(benchmark, name, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "user" / name)
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    config, env, task, plan = benchmark(tmp_path / "data")
    played = []

    def script(body):
        """Whatever is asked, it says the plan's first action that the game has not been sent."""
        return f"Action: {plan[len(played)]}" if len(played) < len(plan) else "It is won."

    with ScriptedChat(script) as server, contextlib.closing(env):
        config = resolve(config, LESS, {"method.name": name, "model.url": server.url})
        method = method_of(config)(Harness(config, env, ServerBackend(config.model)))
        method.prompting({})
        kind = type(env.start(task))
        step = kind.step
        monkeypatch.setattr(kind, "step", lambda game, a: played.append(a) or step(game, a))
        _, (episode,) = method.evaluate({}, "test", [task])

    assert ([step.action for step in episode.steps], episode.success) == (plan, True)
    assert not any(metrics.rejections(episode, env))
    acting = next(prompt for prompt in server.prompts if "Now your own task:" in prompt)
    example, _ = acting.split("Now your own task:")
    assert plan[-1][:12] in example.split("An example:")[1], "the example keeps its last action"
