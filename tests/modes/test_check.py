import re
import time
import unittest.mock

import jax
import jax.numpy as jnp
import pytest

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.core import Agent, Decision, Episode, run_episode
from comap_jax.core.harness import Harness
from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs.household.environment import Household
from comap_jax.main import main
from comap_jax.modes.check import findings, meters
from comap_jax.modes.check.harness import STEPS, Measurements, TrialHarness
from comap_jax.modes.check.trial import Trial
from comap_jax.training.stopwatch import Compilation
from comap_jax.workdir import Workdir
from tests import scripted
from tests.runs import SMOKE, files, lines
from tests.scripted import ENV, says

CHECK = ["--mode=check", *SMOKE]


def stops(text, **options):
    return says(text, **options)._replace(stop=0)


def check(*flags):
    """Runs the mode, and returns its trial."""
    with unittest.mock.patch.object(findings, "describe", wraps=findings.describe) as describe:
        assert main(["--mode=check", *flags]) == 0
    return describe.call_args.args[1]


def projected_steps(trial, stage, length):
    """The decision steps that a stage trains on, if its episodes last `length`."""
    fits = [w for w in trial.found.work if w.stage == stage and w.phase in trial.found.first_losses]
    return sum(work.steps + length * work.episodes for work in fits)


def trained_steps(workdir, stage):
    rows = lines(workdir / "metrics.jsonl")
    return sum(row.get("steps", 0) for row in rows if row["stage"] == stage)


def test_a_trial_reports_what_a_run_did_and_leaves_no_trace(
    smoke_run, tmp_path, monkeypatch, capsys
):
    started, start = [], Household.start
    monkeypatch.setattr(Household, "start", lambda *a: started.append(a[1]) or start(*a))
    monkeypatch.chdir(tmp_path)
    before = files(smoke_run)
    trial = check(*SMOKE, f"--config.init_from={smoke_run}/checkpoints/warm_start")
    assert not list(tmp_path.iterdir()) and files(smoke_run) == before
    assert set(started) <= {*ENV.tasks("train"), *ENV.tasks("tuning")}

    expert = sum(len(demonstrate(ENV, task, 8).steps) for task in ENV.tasks("train")[:100]) / 100
    assert projected_steps(trial, "warm_start", 8) == 0
    for stage, length in ("reflection_init", expert), ("round_1", 8), ("round_2", 8):
        done = trained_steps(smoke_run, stage)
        assert projected_steps(trial, stage, length) == pytest.approx(done, rel=0.1)

    shown = capsys.readouterr().out
    assert re.search(r"rejected actions +\d+% \(\d+ of \d+\)", shown)
    assert re.search(r"round: world_model +state [\d.]+, .*distillation [\d.]+", shown)
    assert re.search(r"[\d.]+ GiB", shown)
    hours = dict(re.findall(r"^  (\w+(?: all)?) +([\d.]+) \(", shown, re.MULTILINE))
    assert list(hours) == ["start", "warm_start", "reflection_init", "round_1", "round_2", "in all"]
    total = float(hours.pop("in all"))
    assert 0 < total == pytest.approx(sum(map(float, hours.values())), abs=3e-4)

    untrained, trained, *_ = Workdir(smoke_run).read_results()["held_out"]
    loss = float(re.search(r"reflection_init: policy +imitation ([\d.]+)", shown)[1])
    assert abs(loss - trained["policy_nll"]) < abs(loss - untrained["policy_nll"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ablation", "terms"),
    [
        ("frozen_world_model", set()),
        ("no_distillation", {"state"}),
        ("no_action_gate", {"state", "distillation"}),
    ],
)
def test_the_projected_work_follows_ablations(smoke_run, ablation, terms):
    settings = f"init_from={smoke_run}/checkpoints/round_1", f"method.ablations={ablation}"
    settings += "method.hint_share=0", "rounds.episodes=4", "eval.max_episodes=1"
    trial = check(*SMOKE, *(f"--config.{setting}" for setting in settings))
    assert set(trial.found.first_losses.get("round: world_model", ())) == terms
    assert any(work.phase == "round: world_model" for work in trial.found.work) == bool(terms)
    cut = findings.count(trial).cut
    assert 0 < cut["reflections"].whole <= cut["imagined states"].whole
    assert cut["reflections"].whole <= cut["drafts"].whole


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.model.name=./no/such/model", "no model folder"),
        ("--config.data.demonstrations=none.jsonl", "Cannot read episodes"),
        ("--config.eval.splits=test", "test"),
        ("--config.init_from=nowhere", "holds no run"),
    ],
)
def test_bad_inputs_are_named(flag, cause, capsys):
    assert main([*CHECK, flag]) == 2
    assert cause in capsys.readouterr().err


def test_running_out_of_memory_names_the_keys_to_lower(smoke_run, monkeypatch, capsys):
    def fit(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(Harness, "fit_with_ema", fit)
    assert main(CHECK) == 2
    assert "train.rows" in capsys.readouterr().err


def played(agent, replies, max_steps):
    """A trial of one episode in the corridor."""
    config, found = resolve(smoke.get_config()), Measurements(Compilation())
    remaining = iter(replies)
    backend = scripted.Backend(scripted.chat(), lambda _: next(remaining))
    harness = TrialHarness(config, scripted.Corridors(), backend, found=found)
    episodes = harness.rollout(
        "episodes", {}, [("t", 0)], lambda *game: run_episode(agent, *game, max_steps), Episode
    )
    assert not list(remaining)
    return Trial(agent.prompts, [], episodes, found, {}, 0, meters.Memory(1, None), jax.devices())


def test_an_episode_is_shortened():
    (episode,) = played(scripted.agent(), [says("wait")] * STEPS, max_steps=50).episodes
    assert (len(episode.steps), episode.success) == (STEPS, False)


class Reflecting(Agent):
    def act(self, history):
        if (draft := (yield from self.policy.sample(history))).action:
            imagined = yield from self.world_model.predict(history, draft)
            yield from self.reflector.reflect(history, draft, imagined)
        return Decision(draft)


def test_scripted_faults_are_counted_and_warned_of():
    replies = [
        *(stops(""), stops("jump"), says("cell 1 and on and on"), stops("jump")),
        *(stops(""), stops("")),
        *(stops("right"), stops("cell 1"), stops("")),
    ]
    trial = played(Reflecting(**vars(scripted.agent())), replies, max_steps=3)
    trial.found.first_losses["policy"] = {"imitation": 11.0}
    lost = demonstrate(ENV, ENV.tasks("train")[0], max_steps=1)
    trial = trial._replace(demonstrations=[lost], memory=meters.Memory(15, 16))

    counts = findings.count(trial)
    assert counts.parsed == {"drafts": (2, 5), "reflections": (1, 2)}
    assert counts.cut == {"drafts": (0, 5), "imagined states": (1, 2), "reflections": (0, 2)}
    assert counts.rejected == (2, 3)
    assert (counts.cut_observations, counts.restarted) == ((0, 4), (0, 1))
    said = "\n".join(findings.warnings(resolve(), trial, counts))
    for cause in "40% (2 of 5) of drafts", "rejected", "max_observation_tokens = 192", "90% full":
        assert cause in said
    assert "are won" in said and "loss of 11.0" in said and "outgrow" not in said
    assert "drafts" not in "".join(findings.warnings(resolve(smoke.get_config()), trial, counts))


def test_long_observations_and_histories_are_counted():
    agent = scripted.agent(**{"prompt.max_observation_tokens": 2, "prompt.context_length": 200})
    wandering = demonstrate(ENV, ENV.tasks("train")[0], max_steps=60, noise=0.95)
    trial = played(agent, [says("wait")], max_steps=1)._replace(demonstrations=[wandering])
    counts = findings.count(trial)
    assert counts.cut_observations.above(0.3) and counts.restarted == (1, 1)
    said = "\n".join(findings.warnings(resolve(smoke.get_config()), trial, counts))
    assert "observations are cut" in said and "outgrow the context" in said


def test_compilation_is_counted_once_and_running_is_not():
    @jax.jit
    def inner(x):
        time.sleep(0.2)  # While it is traced, inside the tracing of `outer`.
        return x + 1

    outer, x, compilation = jax.jit(lambda x: inner(x)), jnp.zeros(()), Compilation()
    with compilation.watching():
        began = time.time()
        outer(x)
        first, elapsed = compilation.seconds, time.time() - began
        outer(x)
    assert 0.2 < first == compilation.seconds <= elapsed
