"""Every mode serves every built-in method, on this machine and on a server."""

import contextlib
import io
import json
import math
import shutil
import sys

import jax
import pytest

import comap_jax
from comap_jax import methods
from comap_jax.config import resolve
from comap_jax.main import main
from comap_jax.model import huggingface
from comap_jax.modes.plan import footprint
from comap_jax.runner import build, imagination, stored
from comap_jax.training.mesh import make_mesh
from comap_jax.types import flatten
from comap_jax.workdir import Workdir
from tests import prompted, trained, vaults
from tests.modes.test_check import check, projected_steps, trained_steps
from tests.modes.test_plan import SMALL
from tests.modes.test_serve import assert_plays_as_evaluated, serving
from tests.runs import RELEASED, SMOKE, config_from, lines, results
from tests.servers import ScriptedChat

pytestmark = pytest.mark.slow
STEPS = 6  # The expert wins some tasks in so many.
LESS = {
    "env.max_steps": STEPS,
    "data.episodes": 20,
    "eval": {"max_episodes": 2, "held_out_episodes": 1, "watch": False},
    "warm_start.rollouts": 2,
    "reflection_init.episodes": 2,
    "rounds": {"count": 1, "episodes": 2},
    "rl": {"rounds": 1, "iterations": 1},
    "dpo.rounds": 1,
    "itp_r": {"iterations": 1, "episodes": 2},
}
FLAGS = [*SMOKE, *(f"--config.{key}={value}" for key, value in flatten(LESS))]
IMAGINING = "comap", "comap_search", "imagine_and_act", "rap", "itp_i", "itp_r"
OWN_STEP_FIELDS = {"itp_i": "horizon", "itp_r": "horizon", "wkm": "knowledge"}
NO_EXPERT = """
class Game:
    observation = "Press."

    def step(self, action):
        return "Nothing.", 0.0, False, False

class Button:
    instruction, max_steps, splits = "Press.", 2, ("train", "tuning")

    def tasks(self, split):
        return [f"{split}/{i}" for i in range(4)]

    def start(self, task):
        return Game()

    def is_rejection(self, observation):
        return False
"""


@pytest.fixture(scope="module")
def smoke_vocabulary():
    """Other tests' runs of `smoke` have these words, and so have compiled the same steps."""
    env, new_tokenizer = comap_jax.make_env("household"), build._new_tokenizer
    shown = build.load_demonstrations(config_from("smoke"), env)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "_new_tokenizer", lambda config, *_: new_tokenizer(config, env, shown))
        for name in trained.WITH_PHRASES:
            patch.setattr(methods.load(name), "phrases", trained.PHRASES)
        yield


def check_and_train(workdir, flags, capsys):
    trial, shown = check(*flags), capsys.readouterr().out
    assert main([*flags, f"--workdir={workdir}"]) == 0
    hours = shown.partition("Projected hours")[2].partition("\n\n")[0]
    stages = [line.split()[0] for line in hours.splitlines()[3:-1]]
    # A stage that is called `start` shares the first row, with the loading.
    assert stages == [stage for stage in results(workdir)["stages"] if stage != "start"]
    assert "parse rate of drafts" in shown
    projected, done = projected_steps(trial, stages[0], STEPS), trained_steps(workdir, stages[0])
    assert projected == pytest.approx(done, rel=0.1)


def play_and_load(workdir, name, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("inventory\n\n"))
    capsys.readouterr()
    assert main(["--mode=play", "--manual", f"--workdir={workdir}"]) == 0
    shown = capsys.readouterr().out
    assert (shown.count("observed"), "imagined" in shown) == (2, name in IMAGINING)

    game = comap_jax.make_env("household").start("tuning/0")
    with contextlib.closing(comap_jax.load_agent(workdir)) as agent:
        agent.reset(game.observation)
        assert agent.prompt().messages[-1]["content"].count(game.observation[-9:])
        action = agent.fork().act()
        assert agent.act() == action
        step = agent.observe((outcome := game.step(action)).observation)
        assert (step.action, step.observation) == (action, outcome.observation)
        for call, has_part in [
            (lambda: agent.imagine(agent.draft()), name in IMAGINING),
            (lambda: agent.reflect("look", "A room."), name in ("comap", "imagine_and_act")),
        ]:
            with contextlib.nullcontext() if has_part else pytest.raises(comap_jax.UserError):
                call()
        if name not in IMAGINING:
            with pytest.raises(comap_jax.UserError, match="no world model"):
                comap_jax.load_world_model(workdir)
            return
        agent.reset(game.observation)
        with comap_jax.load_world_model(workdir) as model:
            (prediction,) = model.predict([[game.observation]], ["look"])
        assert prediction.observation == agent.imagine("look")
        assert (prediction.done is not None) == (name == "comap_search")


def train_inside(source, run, capsys):
    """What is imagined is marked, the model's real steps are paid for, and evaluation is real."""
    inside = "method.name=self_imitation", "env.name=imagined", f"env.world_model={source}"
    inside += "self_imitation.rounds=1", f"init_from={source}/checkpoints/warm_start"
    assert main([*FLAGS, *(f"--config.{each}" for each in inside), f"--workdir={run}"]) == 0

    ours, theirs = results(run), results(source)
    stage, costs = ours["imagined"]["stage"], ours["costs"]
    assert costs["training"]["env_steps"] == 0 < costs["training"]["imagined_env_steps"]
    assert costs["evaluation"]["imagined_env_steps"] == 0 < costs["evaluation"]["env_steps"]
    assert ours["evaluations"][-1]["real_steps"] == theirs["spent_by_stage"][stage]["env_steps"]
    scored = {row["phase"] for row in lines(run / "metrics.jsonl") if "success_rate" in row}
    assert scored == {"imagined_experience", "evaluation/tuning"}
    for shown in capsys.readouterr().out, (run / "report.html").read_text():
        assert "are imagined. Every evaluation is on the real game" in " ".join(shown.split())
    assert main(["--mode=compare", f"--output={run}.table", str(source), str(run)]) == 0
    assert "trained on imagined games" in " ".join(capsys.readouterr().out.split())

    # Neither a chain of runs nor the same demonstrations pay for the model twice.
    spent = theirs["spent_by_stage"][stage]["env_steps"]
    for start, paid in (str(run), spent), (None, theirs["demonstration_steps"]):
        config = resolve(stored.stored_config(Workdir(run), {}), {"init_from": start})
        with imagination.opened(config, comap_jax.make_env("household")) as opened:
            assert opened.paid["env_steps"] == paid

    # A finished run needs its world model no more, and an unfinished one needs the same.
    shutil.rmtree(source / "checkpoints")
    assert main([f"--workdir={run}"]) == 0
    earlier = ours | {"stages": ["warm_start"], "imagined": ours["imagined"] | {"spent": {}}}
    (run / "results.json").write_text(json.dumps(earlier))
    assert main([f"--workdir={run}"]) == 2
    assert "began inside another world model" in capsys.readouterr().err


@pytest.mark.usefixtures("smoke_vocabulary")
@pytest.mark.parametrize("name", methods.names())
def test_a_method_is_checked_trained_played_loaded_and_exported(
    name, tmp_path, capsys, monkeypatch
):
    check_and_train(run := tmp_path / "run", [*FLAGS, f"--config.method.name={name}"], capsys)
    record = results(run)["evaluations"][-1]
    assert set(RELEASED["own_metrics"].get(name, ())) - {"copy_delta_f1"} <= set(record)
    phases = {row["phase"] for row in lines(run / "metrics.jsonl")}
    # Reflexion now keeps its retries apart, and so short a run gives a failure agent no pair.
    assert set(RELEASED["phases"].get(name, ())) - {"tuning/trials", "failure_agent"} <= phases
    episode = lines(Workdir(run).episodes(record["stage"], "tuning"))[0]
    assert OWN_STEP_FIELDS.get(name, "action") in episode["steps"][0]

    play_and_load(run, name, capsys, monkeypatch)
    if name == "comap_search":
        with serving(run) as url:
            assert_plays_as_evaluated(url, [episode])
    assert main(["--mode=export", f"--workdir={run}", f"--output={tmp_path}/out"]) == 0
    exported = {path.parent.name for path in tmp_path.glob("out/*/config.json")}
    others = ["world_model"] * (name in IMAGINING) + ["knowledge"] * (name == "wkm")
    assert exported == {"policy", *others}
    assert (tmp_path / "out/memory.md").exists() == (name in vaults.METHODS)
    if name == "comap_search":
        train_inside(run, tmp_path / "inside", capsys)


@pytest.mark.usefixtures("smoke_vocabulary")
def test_a_game_with_no_expert_goes_through_every_mode(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lone_button.py").write_text(NO_EXPERT)
    keys = "env.name=lone_button:Button", "env.max_steps=2", "method.name=comap_search"
    keys += "self_imitation.rounds=1", "self_imitation.steps=8", "warm_start.rollouts=4"
    flags = [*FLAGS, *(f"--config.{key}" for key in keys)]
    assert main([*flags, "--workdir=run"]) == 2
    assert (alone := "--config.data.demonstrations=none") in capsys.readouterr().err

    assert main([*flags, alone, "--mode=check"]) == 0
    assert "Set model.name to a pretrained model" in capsys.readouterr().err
    assert main([*flags, alone, "--workdir=run"]) == 0
    assert results(tmp_path / "run")["costs"]["training"]["expert_queries"] == 0
    for mode in ["eval"], ["export", "--output=out"], ["report"]:
        assert main(["--workdir=run", "--mode", *mode]) == 0
    assert "round_1: No episode was won" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("name", [*prompted.METHODS, "evolving_brain", "harness_search"])
def test_a_method_is_checked_played_and_loaded_on_a_server(name, tmp_path, capsys, monkeypatch):
    with ScriptedChat(["look"]) as server:
        served = f"method.name={name}", "model.name=scripted", f"model.url={server.url}"
        flags = [*FLAGS, *(f"--config.{setting}" for setting in served)]
        check_and_train(tmp_path, flags, capsys)
        play_and_load(tmp_path, name, capsys, monkeypatch)
    assert main(["--mode=plan", "--topology=v5e:2x2", *flags]) == 2
    assert "nothing to plan" in capsys.readouterr().err


@pytest.mark.parametrize("name", methods.names())
def test_a_plan_traces_each_trained_role_and_counts_each_copy(name, monkeypatch):
    monkeypatch.setattr(footprint, "_compiled", lambda step: step)  # Tracing is enough here.
    monkeypatch.setattr(footprint, "_needs", lambda step: 1)
    words = dict.fromkeys(("proplay.embedder", "skills.embedder"), "words")
    config = resolve(words, {"method.name": name, "mesh.scan_layers": True})
    arch, own, method = huggingface.architecture(SMALL), jax.devices()[:1], methods.load(name)
    phases = footprint.measure(config, arch, make_mesh(own), own, 2**30).phases
    trained = [role.replace("_", " ") for role in method.trained_roles(config)]
    assert list(phases) == ["loading", *trained, "handover", "playing"]
    assert all(0 < sum(phase) < math.inf for phase in phases.values())
    assert all(phases[role].optimizer for role in trained)
    cache = 2 * 2 * 2 * 4 * 128 * config.rollout.slots * config.prompt.context_length
    assert phases["playing"].caches >= cache * len(method.acting_roles(config))
