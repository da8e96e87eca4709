"""Trackers, progress and the wall clock, across a stop and a resume."""

import importlib.util
import itertools
import json
import re
import struct
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from comap_jax.core.status import Status
from comap_jax.envs import bars
from comap_jax.evaluation import trackers
from comap_jax.main import main, subject_of
from comap_jax.modes import report
from comap_jax.training.stopwatch import Compilation, Stopwatch
from comap_jax.workdir import Workdir
from tests.runner.test_loop import server, train  # noqa: F401
from tests.runs import lines, results

STEPS, CURVE = "by_steps/rollouts/env_steps", [(4, 4), (8, 4), (12, 4)]
SECRET = {"model.options": '{"metadata": {"api_key": "hunter2"}}'}


@pytest.fixture
def chat(server, tmp_path, monkeypatch):  # noqa: F811
    """No variable of the developer's own names a server."""
    for name in "WANDB_MODE", "WANDB_BASE_URL", "MLFLOW_TRACKING_URI":
        monkeypatch.delenv(name, raising=False)
    for name in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return server


@pytest.fixture
def unreported(monkeypatch):
    """Drawing the report would take most of the test's time."""
    monkeypatch.setattr(report, "run", lambda workdir: None)


def resumed(chat, tracker="tensorboard"):
    """The server fails in the second stage's evaluation, after its rollouts were logged."""
    chat.replies = 1 + 4 + 2 + 4
    assert train(chat, "run", {"trackers": tracker, **SECRET}) == 1
    chat.replies = 1000
    assert train(chat, "run", {"trackers": tracker, **SECRET}) == 0


def event_curves(workdir):
    curves = {}
    (path,) = workdir.glob("tensorboard/*/*")
    for event in EventFileLoader(str(path)).Load():
        for value in event.summary.value:
            curves.setdefault(value.tag, []).append((event.step, value.tensor.float_val[0]))
    return curves


def test_a_resumed_run_is_one_curve_and_its_times_are_the_wall_clock(chat, tmp_path, capsys):
    began = time.monotonic()
    resumed(chat)
    elapsed, run = time.monotonic() - began, Workdir(tmp_path / "run")
    assert event_curves(run.path)[STEPS] == CURVE
    seconds = run.read_times().seconds
    assert list(seconds) == ["start-up", "first", "second", "third"]
    timed = sum(row.get("seconds", 0) for row in run.read_metrics())
    assert timed < sum(sum(spent.values()) for spent in seconds.values()) < elapsed

    log, page = capsys.readouterr().err, run.report.read_text()
    assert not re.search("[\r\x1b]", log)
    assert re.search(r"^third: rollouts: 100% of 4 episodes, stage 3 of 3.* won 0 of 4", log, re.M)
    assert "hunter2" not in page and "api_key" in page and "scripted on a server" in page
    assert (run.read_manifest()["commit"] or "not recorded") in page
    assert "second, a sample of training" in page


def test_losses_go_on_through_the_stages_and_demonstrations_are_counted_apart(smoke_run):
    curves, run = event_curves(smoke_run), results(smoke_run)
    for points in curves.values():
        assert all(a < b for (a, _), (b, _) in itertools.pairwise(points))
    rows = lines(smoke_run / "metrics.jsonl")
    losses = [row for row in rows if "loss" in row]
    assert sum(len(p) for name, p in curves.items() if name.endswith("/loss")) == len(losses)
    last_of_phase = {(row["stage"], row["phase"]): row["step"] for row in losses}
    assert rows[-1]["updates"] == sum(last_of_phase.values())
    shown = run["demonstration_steps"]
    assert shown and curves["by_steps/evaluation/tuning/success_rate"] == [
        (r["real_steps"] - shown, r["success_rate"]) for r in run["evaluations"]
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("unreported")
@pytest.mark.parametrize("elsewhere", [False, True])
def test_mlflow_has_one_run_with_each_point_once(chat, tmp_path, monkeypatch, elsewhere):
    import mlflow

    store = tmp_path / ("store" if elsewhere else "run/trackers/mlflow/mlruns")
    if elsewhere:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store.as_uri())
    resumed(chat, "mlflow")
    client = mlflow.MlflowClient(store.as_uri())
    (run,) = client.search_runs([client.get_experiment_by_name("comap_jax").experiment_id])
    assert [(m.step, m.value) for m in client.get_metric_history(run.info.run_id, STEPS)] == CURVE
    assert run.info.status == "FINISHED" and run.data.params["model.name"] == "scripted"
    assert "hunter2" not in str(run.data.params)


@pytest.mark.slow
@pytest.mark.usefixtures("unreported")
def test_wandb_stays_offline_and_has_each_point_once(chat, tmp_path):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text(f"[default]\nmode = online\nbase_url = {chat.url}\n")
    try:
        resumed(chat, "wandb")
    finally:
        wandb.teardown()
    (path,) = tmp_path.glob("run/trackers/wandb/wandb/offline-run-*/*.wandb")
    data, place, rows = path.read_bytes(), 7, []
    assert len(data) < 2**15 and b"hunter2" not in data  # One block of LevelDB's log format.
    while place < len(data):
        _, size, _ = struct.unpack_from("<IHB", data, place)
        items = Record.FromString(data[place + 7 : (place := place + 7 + size)]).history.item
        rows.append({i.key or i.nested_key[0]: json.loads(i.value_json) for i in items})
    assert [(row["played_steps"], row[STEPS]) for row in rows if STEPS in row] == CURVE


def test_a_missing_tracker_is_refused_before_anything_is_written(chat, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n, *a: n != "wandb" and find(n, *a))
    assert train(chat, "run", {"trackers": "wandb"}) == 2
    assert train(chat, "run", {"trackers": "neptune"}) == 2
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("unreported")
def test_a_tracker_that_fails_does_not_end_the_run(chat, monkeypatch, capsys):
    monkeypatch.setattr(trackers.tools.TensorBoard, "log", lambda *_: 1 / 0)
    assert train(chat, "run") == 0
    assert capsys.readouterr().err.count("tensorboard is given up") == 1
    assert main(["--mode=eval", "--workdir=run"]) == 0
    assert "later evaluations" in Workdir("run").read_times().seconds


@pytest.fixture
def now(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    return clock


@pytest.mark.usefixtures("unreported")
def test_a_runs_clock_starts_with_its_own_command_and_misses_nothing(chat, monkeypatch, now):
    """As in a notebook, another command and a pause come first."""

    def slowly(function):
        return lambda *given: (now.__setitem__(0, now[0] + 1), function(*given))[1]

    assert main(["--mode=eval", "--workdir=run"]) == 2
    now[0] = began = 1000.0
    monkeypatch.setattr("comap_jax.main.subject_of", slowly(subject_of))
    monkeypatch.setattr(Workdir, "write_results", slowly(Workdir.write_results))
    chat.script = slowly(chat.script)
    assert train(chat, "run") == 0
    seconds = Workdir("run").read_times().seconds
    assert sum(sum(each.values()) for each in seconds.values()) == now[0] - began > 20


def test_each_second_is_counted_once(now):
    watch = Stopwatch({"a": {"other": 100.0}}, began=-1.0)
    watch.begin("a")
    with watch.timing("outer"):
        now[0] += 2
        with watch.timing("inner"):
            now[0] += 7
            watch.read()  # A save in the middle of a compilation.
            now[0] += 1
            watch.compilation.seconds = 5.0
    spent = {"other": 100, "outer": 2, "inner": 3, "compilation": 5}
    assert watch.read() == {"start-up": {"other": 1}, "a": spent}


def test_nested_and_overlapping_compilations_count_once():
    compilation = Compilation()
    for span in (1, 2), (3, 4), (0, 5), (4, 6), (8, 9):
        compilation._add("/jax/core/compile/trace", *span)
    assert compilation.seconds == 7


def test_the_time_left_follows_earlier_rounds_without_their_compilation():
    status = Status(stages=["warm_start", "round_1", "round_2", "round_3"], last_evaluation=3)
    seconds = {"warm_start": {"policy": 999.0}, "round_1": {"policy": 6.0, "compilation": 500.0}}
    assert status.outlook("round_1", seconds, 4) == "stage 2 of 4, over 24.0 s left"
    seconds["round_1"] |= {"policy": 18.0, "tuning/episodes": 2.0}
    seconds["round_2"] = {"policy": 5.0}
    assert status.outlook("round_2", seconds, 1) == "stage 3 of 4, about 41.0 s left"
    seconds["round_3"] = {"policy": 1.0, "test/episodes": 1.0}
    assert status.outlook("round_3", seconds, 2) == "stage 4 of 4, over 2.0 s left"
    assert status.outlook("round_3", seconds, 0) == "stage 4 of 4"


def test_a_lower_bound_holds_no_guess(now, capsys):
    """Neither from a batch's first episode, nor for the last evaluation."""
    status = Status(Stopwatch({"a": {"tuning/episodes": 50.0}}), ["a", "b"], last_evaluation=3)
    status.stopwatch.begin("b")
    with status.phase("b", "nothing", 0, "episodes"):
        pass
    with status.phase("b", "rollouts", 100, "episodes") as bar:
        for count in 1, 49:
            now[0] += 40
            bar.update(count)
        lines = capsys.readouterr().err.splitlines()
    assert [line.partition("stage 2 of 2")[2] for line in lines] == ["", "", ", over 80.0 s left"]


def test_a_log_gets_lines_at_a_bounded_rate_and_a_terminal_a_bar(now, capsys, monkeypatch):
    printed = {}
    for _ in range(100):
        with bars.Bar("a\x1b[2J", 10, "steps", printed=printed) as bar:
            for _ in range(10):
                now[0] += 0.1
                bar.update(1)
    log = capsys.readouterr().err
    assert log.splitlines()[:2] == [rf"a\x1b[2J: {n}% of 10 steps" for n in (0, 100)]
    assert log.count("\n") == 2 + 100 // bars.LINE_SECONDS

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with bars.Bar("a", 10, "steps", lambda: "stage 1 of 2") as bar:
        bar.update(10)
    assert re.search(r"\ra: 100%.*10/10, stage 1 of 2", capsys.readouterr().err)
