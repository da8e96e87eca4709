"""Which runs a sweep makes, shares, skips and resumes. Here training is a stand-in."""

import gc
import shutil
import signal
from types import SimpleNamespace

import pytest

from comap_jax import methods
from comap_jax.config import method_of, resolve
from comap_jax.configs.sweeps import shipped
from comap_jax.errors import Stopped
from comap_jax.evaluation.comparison import plots
from comap_jax.main import main
from comap_jax.modes import evaluate, train
from comap_jax.modes.sweep import sharing
from comap_jax.modes.sweep.grid import plan
from comap_jax.runner import inputs, stored
from comap_jax.storage.lock import lock
from tests.stored_runs import store

SMALL = {"environments": {"home": "smoke"}, "methods": ["comap", "always_real"], "seeds": [0]}


def can_take(config, other):
    return sharing.can_take(config, stored.plan_of(other), other.values)


@pytest.fixture
def sweep(tmp_path, monkeypatch, capsys):
    """`faults` has the error that a run meets, after its warm start."""
    state = SimpleNamespace(faults={}, folder=tmp_path / "sweep")

    def write(config, workdir, stages):
        env = inputs.open_env(config, ())
        manifest = {"fingerprints": inputs.fingerprints(config, env, training=True)}
        won = [1] * config.eval.max_episodes
        spent = {"costs": {"training": {}, "inherited": {}}}
        store(workdir.path, won, config.values, stages=stages, manifest=manifest, results=spent)

    def fake_train(config, workdir):
        stored.check_usable(workdir, config)
        name, stages = workdir.path.parent.name, method_of(config).stages(config)
        state.trained[f"{name}/{config.seed}"] = config.init_from
        write(config, workdir, stages[:1] if name in state.faults else stages)
        if name in state.faults:
            raise state.faults.pop(name)

    def fake_evaluate(config, workdir):
        state.evaluated.append(workdir.path.parent.name)
        write(config, workdir, workdir.finished_stages())

    def run(*flags, **changes):
        (path := tmp_path / "mine.py").write_text(f"def get_sweep(): return {SMALL | changes}")
        state.trained, state.evaluated = {}, []
        status = main(["--mode=sweep", f"--config={path}", f"--workdir={state.folder}", *flags])
        state.out, state.err = capsys.readouterr()
        return status

    monkeypatch.setattr(train, "run", fake_train)
    monkeypatch.setattr(evaluate, "run", fake_evaluate)
    monkeypatch.setattr(plots, "plots", lambda comparison: {})
    monkeypatch.setattr(gc, "collect", lambda: 0)
    state.run = run
    return state


@pytest.mark.parametrize("name", shipped())
def test_every_run_of_a_shipped_sweep_resolves(name):
    runs = plan(name, {"seed": 0})
    assert all(method_of(run.config).stages(run.config) for run in runs)
    assert all(run.environment.startswith(run.config.env.name) for run in runs)
    if name.startswith("main"):
        assert len(runs) == 52
        left_out = set(methods.names()) - {run.config.method.name for run in runs}
        assert left_out == {
            *("proplay", "grpo", "gigpo", "role_agent", "eto", "failure_agent"),
            *("comap_search", "task_proposer"),
            *("skill_adam", "evolving_brain", "skill_pyramid", "harness_search"),
        }
        by_name = {run.method: run.config.values for run in runs}
        comap = by_name["comap"]
        rounds = comap["rounds.count"] * comap["rounds.policy.epochs"]
        first = comap["reflection_init.policy.epochs"] * comap["reflection_init.episodes"]
        later = rounds + round(first / comap["data.episodes"])
        epochs = comap["warm_start.policy.epochs"] + later
        assert by_name["imitation"]["self_imitation.epochs"] == later
        imagining = [run.config for run in runs if run.method.startswith("imagine_and_act")]
        assert not any("world_model" in method_of(each).roles(each) for each in imagining)
        assert by_name["sft"]["warm_start.policy.epochs"] == epochs == by_name["wkm"]["wkm.epochs"]
    if name.startswith("ablations"):
        ablations = methods.load("comap").ablations
        assert [run.config.method.ablations for run in runs] == [None, *zip(ablations)]
        own_start = [run.method for run in runs if not can_take(run.config, runs[0].config)]
        assert own_start == ["no_expert_sft", "no_world_model_warm_up"]
        assert runs[0].config.rounds.labels == "gate"
    if name.startswith(("main", "ablations")):
        assert {run.config.model.name for run in runs} == {f"Qwen/Qwen3-{name[-2:].upper()}"}


def test_the_narrower_and_the_later_setting_wins(tmp_path):
    (tmp_path / "away.py").write_text("def get_config(): return {'env.name': 'alfworld'}")
    spec = {
        "environments": {"home": "smoke", "away": "away.py"},
        "methods": ["sft", "eager"],
        "seeds": [0, 1],
        "settings": {"method.name@eager": "comap", "data.episodes@eager": 1, "data.episodes": 2},
    }
    (path := tmp_path / "mine.py").write_text(f"def get_sweep(): return {spec}")
    overrides = {"seed": 5, "data.episodes@away": 3, "env.data_dir@away": "/games"}
    runs = plan(str(path), overrides)
    assert {r.name: (r.config.data.episodes, r.config.env.data_dir) for r in runs} == {
        "home/sft/seed_5": (2, None),
        "home/eager/seed_5": (1, None),
        "away/sft/seed_5": (3, "/games"),
        "away/eager/seed_5": (3, "/games"),
    }
    chosen = plan(str(path), {}, only=["away", "sft"])
    assert [run.name for run in chosen] == ["away/sft/seed_0", "away/sft/seed_1"]


@pytest.mark.parametrize(
    ("key", "value", "shared"),
    [
        ("method.eta", 0.1, True),
        ("rounds.count", 1, True),
        ("eval.temperature", 0.0, True),
        ("seed", 1, False),
        ("method.hint_share", 0.5, False),
        ("rounds.judge", "policy", False),
        ("warm_start.policy.epochs", 1, False),
        ("rollout.temperature", 1.0, False),
        ("env.max_steps", 3, False),
        ("init_from", "/run", False),
        ("method.name", "sft", False),
    ],
)
def test_only_the_same_warm_start_is_shared(key, value, shared):
    usual, changed = resolve(), resolve({key: value})
    assert can_take(usual, changed) == can_take(changed, usual) == shared


def test_prompting_methods_share_their_world_model():
    names = "imagine_and_act", "rap", "itp_i", "react", "comap"
    first, *others = (resolve({"method.name": name}) for name in names)
    assert [can_take(config, first) for config in others] == [True, True, False, False]


def test_it_shares_within_a_seed_compares_and_then_skips(sweep):
    assert sweep.run(seeds=[0, 1]) == 0
    start = str(sweep.folder / "home/comap/seed_{}/checkpoints/warm_start").format
    assert sweep.trained == {
        "comap/0": None,
        "always_real/0": start(0),
        "comap/1": None,
        "always_real/1": start(1),
    }
    table = (sweep.folder / "comparison/comparison.md").read_text()
    assert "| comap: always_real | 2 | 100.0 |" in table and "comap: always_real" in sweep.out

    sweep.folder = shutil.move(sweep.folder, sweep.folder.with_name("moved"))
    assert sweep.run("--only=always_real", seeds=[0, 1]) == 0
    assert not sweep.trained and not sweep.evaluated
    assert (sweep.folder / "comparison/comparison.md").read_text() == table


def test_a_failure_is_reported_and_the_others_go_on(sweep):
    sweep.faults["comap"] = RuntimeError("out of memory")
    assert sweep.run() == 1
    assert "1 of 2 runs failed" in sweep.err and "comap/seed_0: RuntimeError('out of" in sweep.err
    assert sweep.trained["always_real/0"] and "Unfinished" in sweep.out
    assert sweep.run() == 0
    assert sweep.trained == {"comap/0": None}


def test_a_signal_ends_it_and_an_heir_resumes_as_it_began(sweep):
    sweep.faults["always_real"] = Stopped(signal.SIGTERM)
    names = ["comap", "always_real", "sft"]
    assert sweep.run(methods=names) == 143
    start = sweep.trained["always_real/0"]
    assert start and "sft/0" not in sweep.trained
    assert sweep.run(methods=names) == 0
    assert sweep.trained == {"always_real/0": start, "sft/0": None}


def test_finished_runs_follow_the_evaluation_but_no_other_key(sweep):
    assert sweep.run() == sweep.run("--config.eval.max_episodes=3") == 0
    assert not sweep.trained and sweep.evaluated == ["comap", "always_real"]
    assert sweep.run("--config.method.eta@always_real=0.1") == 2
    assert "always_real/seed_0 holds a different run" in sweep.err


def test_a_folder_in_use_or_of_one_run_is_refused(sweep):
    with lock(sweep.folder):
        assert sweep.run() == 2 and "Another process" in sweep.err
    store(sweep.folder)
    assert sweep.run() == 2 and "holds a single run" in sweep.err


@pytest.mark.parametrize(
    ("flag", "changes", "cause"),
    [
        ("--config.method.eta@always_real=-1", {}, "home/always_real: method.eta must be"),
        ("--config.eval.splits@always_real=test", {}, "split 'test'"),
        ("--config.env.max_steps@always_real=3", {}, "could not be compared"),
        ("--config.mesh.cpu_devices@comap=2", {}, "mesh.cpu_devices"),
        ("--config.method.ablations=always_real", {}, "the very same run"),
        ("--config.seed@hom=1", {}, "Did you mean 'home'"),
        ("--only=comp", {}, "Did you mean 'comap'"),
        ("--config=smok", {}, "Did you mean 'smoke'"),
        ("--distributed", {}, "one host"),
        (
            "--config.env.data_dir@away=/no/games",
            {"environments": {"home": "smoke", "away": "alfworld_qwen3_4b"}},
            "/no/games",
        ),
        ("", {"methods": ["sfft"]}, "Did you mean 'sft'"),
        ("", {"methods": ["sft", "sft"]}, "is taken"),
        ("", {"environments": {"../up": "smoke"}}, "names a folder"),
        ("", {"seeds": []}, "$.seeds"),
        ("", {"seeds": [1, 1]}, "the very same run"),
        ("", {"seeds": list(range(501))}, "at most 1,000"),
        ("", {"seed": 1}, "unknown field `seed`"),
    ],
)
def test_a_mistake_in_any_run_is_named_before_the_first(sweep, flag, changes, cause):
    assert sweep.run(*flag.split(), **changes) == 2
    assert cause in sweep.err and not sweep.folder.exists()


def test_a_row_starts_from_the_row_that_the_sweep_names(sweep):
    rows = {"methods": ["sft", "comap"], "seeds": [0]}
    assert sweep.run(**rows, starts={"sft": "comap"}) == 2 and "before it" in sweep.err
    assert sweep.run(**rows, starts={"comap": "sft"}) == 0
    assert sweep.trained["comap/0"].endswith("/sft/seed_0/checkpoints/warm_start")
