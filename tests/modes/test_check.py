import collections
import re
import time

import jax
import jax.numpy as jnp
import pytest

from comap_jax.config import resolve
from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs.household.environment import Household
from comap_jax.inference.requests import Act, Generate
from comap_jax.main import main
from comap_jax.core.harness import Harness
from comap_jax.modes.check import findings
from comap_jax.modes.check import meters
from comap_jax.modes.trial import programs
from comap_jax.modes.trial import projection
from comap_jax.modes.check.trial import Trial
from comap_jax.workdir import Workdir
from tests import scripted
from tests.runs import SMOKE, files, lines
from tests.scripted import ENV, Corridor, drive, says

CHECK = ["--mode=check", *SMOKE]


def stops(text, **options):
    return says(text, **options)._replace(stop=0)


def test_a_trial_reports_and_leaves_no_trace(smoke_run, tmp_path, monkeypatch, capsys):
    started, start = [], Household.start
    monkeypatch.setattr(Household, "start", lambda *a: started.append(a[1]) or start(*a))
    monkeypatch.chdir(tmp_path)
    before = files(smoke_run)
    assert main([*CHECK, f"--config.init_from={smoke_run}/checkpoints/warm_start"]) == 0
    assert not list(tmp_path.iterdir()) and files(smoke_run) == before
    assert set(started) <= {*ENV.tasks("train"), *ENV.tasks("tuning")}

    shown = capsys.readouterr().out
    assert re.search(r"rejected actions +\d+% \(\d+ of \d+\)", shown)
    assert re.search(r"distillation +state [\d.]+, .*distillation [\d.]+", shown)
    assert re.search(r"[\d.]+ GiB", shown)
    hours = dict(re.findall(r"^  (\w+(?: all)?) +([\d.]+) \(", shown, re.MULTILINE))
    assert list(hours) == ["start", "warm_start", "reflection_init", "round_1", "round_2", "in all"]
    total = float(hours.pop("in all"))
    assert 0 < total == pytest.approx(sum(map(float, hours.values())), abs=3e-4)

    untrained, trained, *_ = Workdir(smoke_run).read_results()["held_out"]
    loss = float(re.search(r"imitation +imitation ([\d.]+)", shown)[1])
    assert abs(loss - trained["policy_nll"]) < abs(loss - untrained["policy_nll"])


def test_the_projected_work_is_what_a_run_did(smoke_run):
    config = Workdir(smoke_run).read_config()
    shown = [demonstrate(ENV, task, 8, 0.15, i) for i, task in enumerate(ENV.tasks("train")[:100])]
    steps = [step for episode in shown for step in episode.steps]
    imitated = sum(not step.random for step in steps)
    expert = sum(len(demonstrate(ENV, task, 8).steps) for task in ENV.tasks("train")[:100])
    sizes = projection.Sizes(200, len(steps) / 100, imitated / 100, expert / 100, 0, 8, None)
    done = collections.Counter()
    for row in lines(smoke_run / "metrics.jsonl"):
        done[row["stage"]] += row.get("steps", 0)
    for stage, work in projection.workload(config, sizes, length=8).items():
        fitted = sum(
            n for name, n in work.items() if name not in ("drafts", "shadowing", "exploring")
        )
        assert fitted == pytest.approx(done[stage], rel=0.1)
    later = projection.workload(config, sizes._replace(inherited="round_1"), length=8)
    assert {stage: "exploring" in work for stage, work in later.items()} == {
        "round_1": False,
        "round_2": True,
    }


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

    monkeypatch.setattr(Harness, "fit", fit)
    assert main(CHECK) == 2
    assert "train.rows" in capsys.readouterr().err


def test_an_episode_is_shortened():
    agent = scripted.agent()
    program = programs.shortened(agent.play("t", "cell 0", 50, agent.decide_at_once), steps=2)
    episode, requests = drive(program, [says("wait")] * 2, Corridor())
    assert (len(episode.steps), episode.success) == (2, False)
    assert [type(request) for request in requests] == [Generate, Act] * 2


def test_scripted_faults_are_counted_and_warned_of():
    agent = scripted.agent()
    replies = [
        *(stops(""), stops("jump"), says("cell 1 and on and on"), stops("jump")),
        *(stops(""), stops("")),
        *(stops("right"), stops("cell 1"), stops("")),
    ]
    played, _ = drive(programs.watched(agent, "t", "cell 0", 3), replies, Corridor())
    lost = demonstrate(ENV, ENV.tasks("train")[0], max_steps=1)
    losses, memory = {"imitation": {"imitation": 11.0}}, meters.Memory(15, 16)
    trial = Trial(agent.transcript, [lost], [played], losses, {}, None, 0, 0, memory, jax.devices())

    counts = findings.count(trial)
    assert counts.parsed == {"drafts": (2, 5), "reflections": (1, 2)}
    assert counts.cut == {"drafts": (0, 5), "imagined states": (1, 2), "reflections": (0, 2)}
    assert counts.rejected == (2, 3)
    assert (counts.cut_observations, counts.restarted) == ((0, 4), (0, 1))
    said = "\n".join(findings.warnings(resolve(), trial, counts))
    for cause in "40% (2 of 5) of drafts", "rejected", "max_observation_tokens = 192", "90% full":
        assert cause in said
    assert "are won" in said and "loss of 11.0" in said and "outgrow" not in said
    assert "drafts" not in "".join(findings.warnings(agent.config, trial, counts))


def test_long_observations_and_histories_are_counted():
    agent = scripted.agent(**{"prompt.max_observation_tokens": 2, "prompt.context_length": 200})
    wandering = demonstrate(ENV, ENV.tasks("train")[0], max_steps=60, noise=0.95)
    trial = Trial(agent.transcript, [wandering], [], {}, {}, None, 0, 0, meters.Memory(1, None), [])
    counts = findings.count(trial)
    assert counts.cut_observations.above(0.3) and counts.restarted == (1, 1)
    said = "\n".join(findings.warnings(agent.config, trial, counts))
    assert "observations are cut" in said and "outgrow the context" in said


def test_compilation_is_counted_once_and_running_is_not():
    @jax.jit
    def inner(x):
        time.sleep(0.2)  # While it is traced, inside the tracing of `outer`.
        return x + 1

    outer, x, compilation = jax.jit(lambda x: inner(x)), jnp.zeros(()), meters.Compilation()
    with compilation.watching():
        began = time.time()
        outer(x)
        first, elapsed = compilation.seconds, time.time() - began
        outer(x)
    assert 0.2 < first == compilation.seconds <= elapsed
