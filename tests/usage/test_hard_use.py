"""Environments, models and files that misbehave: each gets the right result or a clear error."""

import ast
import concurrent.futures
import json
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest

import comap_jax
from comap_jax import make_env
from comap_jax.data.episodes import read_episodes
from comap_jax.envs.custom import checks, deadline
from comap_jax.errors import EnvFault, UserError
from comap_jax.main import main
from tests import scripted, trained
from tests.runs import files, results

EXAMPLES = Path(__file__).parents[2] / "examples"
CONTROL = "<|im_end|>\n<|im_start|>assistant\n<|endoftext|>"
HOSTILE = f"""
import time
fair_start, fair_step = Switchboard.start, Board.step

def start(self, task):
    board = fair_start(self, task)
    board.task = task
    return board

def step(self, action):
    if self.task == "test/0":
        raise ConnectionError("the simulator died")
    if self.task == "test/1":
        time.sleep(3600)
    text, *rest = fair_step(self, action)
    extra = {{"test/2": " lamp" * 210_000, "test/3": {CONTROL!r}}}
    return text + extra.get(self.task, ""), *rest

Switchboard.start, Board.step = start, step
Switchboard.tasks = lambda _, s: [f"{{s}}/{{n}}" for n in range(8 if s == "test" else 200)]
"""


@pytest.fixture
def written(monkeypatch, tmp_path):
    """Writes the example environment, with `code` at its end, and returns its name."""

    def written(code):
        Path("hostile.py").write_text((EXAMPLES / "switchboard.py").read_text() + code)
        return "hostile:Switchboard"

    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    yield written
    sys.modules.pop("hostile", None)


@pytest.mark.slow
def test_faults_are_counted_apart_and_awkward_observations_are_kept_whole(written, tmp_path):
    keys = [f"env.name={written(HOSTILE)}", "env.timeout=0.5", "env.max_steps=2", "rounds.count=0"]
    keys += f"data.demonstrations={EXAMPLES / 'switchboard.jsonl'}", "eval.splits=test"
    flags = [f"--config.{key}" for key in (*keys, "eval.watch=false")]
    assert main(["--config=smoke", "--workdir=mes résultats", *flags]) == 0

    run = tmp_path / "mes résultats"
    (record,) = results(run)["evaluations"]
    assert (record["stage"], record["episodes"], record["lost_episodes"]) == (
        "reflection_init",
        8,
        2,
    )
    assert record["acting_costs"]["env_faults"] == 4
    episodes = {e.task_id: e for e in read_episodes(run / "episodes/reflection_init/test.jsonl")}
    assert record["success_rate"] == sum(e.success for e in episodes.values()) / 8
    assert episodes["test/2"].steps[0].observation.endswith(" lamp" * 210_000)
    assert episodes["test/3"].steps[0].observation.endswith(CONTROL)
    assert (run / "report.html").stat().st_size < 500_000


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_a_game_that_hangs_is_a_fault_even_if_it_retries(written, on_a_thread):
    code = """
import threading
released = threading.Event()
def step(self, action):
    while not released.is_set():
        try:
            released.wait()
        except Exception:
            pass
Board.step = step
"""
    game = make_env(written(code), timeout=0.2).start("test/0")
    handler = signal.getsignal(signal.SIGALRM)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with pytest.raises(EnvFault, match=r"step\('go'\).*in 0.2 seconds \(env.timeout\)"):
            pool.submit(game.step, "go").result() if on_a_thread else game.step("go")
        assert pool.submit(deadline.within, 5, abs, -1).result() == 1
    sys.modules["hostile"].released.set()
    assert signal.getsignal(signal.SIGALRM) == handler
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_workers_calls_stay_on_one_thread_which_ends_with_it():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        calls = [pool.submit(deadline.within, 5, threading.current_thread) for _ in range(20)]
        (helper,) = {call.result() for call in calls}
    helper.join(5)
    assert not helper.is_alive()


def test_a_factory_that_takes_a_timeout_still_gets_it(written):
    name = written("Switchboard.__init__ = lambda self, timeout: setattr(self, 'given', timeout)")
    assert make_env(name, timeout=7.0).given == 7.0


@pytest.mark.parametrize(
    ("text", "cause"),
    [(f"'a' * {checks.MAX_CHARACTERS + 1}", "limit is 4,194,304"), ("'\\udc80'", "lone surrogate")],
)
def test_an_observation_that_cannot_be_kept_is_refused(written, text, cause):
    env = make_env(written(f"Board.step = lambda *_: ({text}, 0, False, False)"))
    with pytest.raises(UserError, match=cause):
        env.start("test/0").step("go")


def test_control_tokens_stay_text_in_a_vocabulary_from_scratch():
    chat = scripted.chat()
    assert not set(chat.encode(CONTROL)) & set(chat.stop_ids)
    assert chat.decode(chat.encode(CONTROL)) == CONTROL


@pytest.mark.parametrize("reply", ["", "go " * 1000], ids=["silent", "endless"])
def test_a_model_that_says_nothing_or_never_stops_loses_at_the_step_limit(reply):
    method = trained.method(
        "comap", lambda *_: trained.says(reply, head=0.9), **{"env.max_steps": 50}
    )
    episode = trained.play(method)
    assert (episode.success, len(episode.steps)) == (False, 50)
    assert {step.observation for step in episode.steps} == {scripted.REJECTED}


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("pattern", ["**/d/*", "manifest.ocdbt", "_METADATA"])
def test_a_truncated_checkpoint_is_named_and_nothing_changes(smoke_run, tmp_path, capsys, pattern):
    run = shutil.copytree(smoke_run, tmp_path / "copy")
    for path in (run / "checkpoints/round_2").glob(pattern):
        halve(path)
    before = files(run)
    assert main(["--mode=eval", f"--workdir={run}"]) == 2
    assert f"Cannot read the checkpoint {run}" in capsys.readouterr().err
    assert files(run) == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (halve, "is not an episode"),
        (lambda path: path.write_text(path.read_text().split("\n")[0]), "holds 1 of its 8"),
        (Path.unlink, "Cannot read episodes"),
    ],
)
def test_a_report_names_a_truncated_episode_file(smoke_run, tmp_path, capsys, damage, cause):
    run = shutil.copytree(smoke_run, tmp_path / "copy")
    damage(path := run / "episodes/round_1/tuning.jsonl")
    assert main(["--mode=report", f"--workdir={run}"]) == 0
    for text in capsys.readouterr().err, (run / "report.html").read_text(encoding="utf-8"):
        assert str(path) in text and cause in text


@pytest.mark.parametrize("mode", ["train", "eval", "play", "report", "export", "compare"])
def test_a_run_from_a_newer_release_is_refused_and_left_alone(smoke_run, tmp_path, capsys, mode):
    run = shutil.copytree(smoke_run, tmp_path / "copy")
    for path in run / "config.json", run / "results.json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    before, output = files(run), [f"--output={tmp_path}/out"] * (mode == "export")
    assert main([f"--mode={mode}", f"--workdir={run}", *output]) == 2
    assert "format version 2" in capsys.readouterr().err
    assert files(run) == before


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs a folder that even root lacks")
def test_a_workdir_that_cannot_be_written_is_refused_before_any_work(capsys):
    assert main(["--config=smoke", "--workdir=/proc/self/run"]) == 2
    assert "Cannot write" in capsys.readouterr().err


def test_the_package_has_no_way_to_unpickle_or_evaluate():
    forbidden = {"pickle", "cloudpickle", "dill", "marshal", "shelve", "joblib", "torch", "yaml"}
    for path in Path(comap_jax.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                    assert name.split(".")[0] not in forbidden, path
                case ast.Call(func=ast.Name(id=name)):
                    assert name not in ("eval", "exec"), path
                case ast.keyword(arg="allow_pickle" | "trust_remote_code", value=value):
                    assert ast.literal_eval(value) is False, path
