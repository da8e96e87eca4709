"""A user's own environment: the shipped example, and what happens when it is written wrongly."""

import builtins
import contextlib
import json
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest

from comap_jax import load_agent, make_env
from comap_jax.config import resolve
from comap_jax.data.episodes import read_episodes
from comap_jax.envs import Outcome
from comap_jax.envs.tuning import with_tuning
from comap_jax.errors import EnvFault, UserError
from comap_jax.main import main
from tests.envs.conformance import Conformance
from tests.runs import SMOKE, results

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE = (EXAMPLES / "switchboard.py").read_text()
NEXT_LINE = SOURCE.count("\n") + 1


@pytest.fixture(autouse=True)
def clean_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    yield
    for name in "switchboard", "mine", "games", "games.mine":
        sys.modules.pop(name, None)


@pytest.fixture
def example():
    return make_env("switchboard:Switchboard", code_dir=EXAMPLES)


def edited(code="", factory="Switchboard", **options):
    """The example, with `code` at its end, from the current folder."""
    Path("mine.py").write_text(SOURCE + code)
    return make_env(f"mine:{factory}", **options)


class TestTheExample(Conformance):
    @pytest.fixture
    def env(self, example):
        return example

    def actions(self, env, task):
        return ["flip red", "flip red", "flip blue"]


class TestASubclassOfEnvironment(Conformance):
    @pytest.fixture
    def env(self):
        return make_env("comap_jax.envs.household.environment:Household", seed=3)

    def test_it_plays_as_it_does_by_itself(self, env, wander, solve):
        direct = make_env("household", seed=3)
        for part in "splits", "instruction", "max_steps", "language", "has_expert":
            assert getattr(env, part) == getattr(direct, part)
        assert env.tasks("tuning") == direct.tasks("tuning")
        assert env.command("Grab the mug 1 off desk 1.") == "take mug 1 from desk 1"
        ours, theirs = env.start("train/4").fork(), direct.start("train/4")
        assert (wander(ours, 9), solve(ours)) == (wander(theirs, 9), solve(theirs))
        assert env.counts() == {}


def test_a_game_may_admit_written_tasks_but_no_held_out_one(example):
    code = "Switchboard.admits_tasks = True\nSwitchboard.admit = lambda self, text: ADMIT(text)\n"
    env = edited(code + "ADMIT = lambda text: str(1 // int(text)) if len(text) < 3 else text\n")
    assert env.admits_tasks and not example.admits_tasks
    assert env.admit(first := env.tasks("train")[0]) == first
    for text, kind, message in [
        ("no", ValueError, "invalid literal"),
        (env.tasks("tuning")[0], ValueError, "held out"),
        ("0", UserError, "ZeroDivisionError"),
    ]:
        with pytest.raises(kind, match=message):
            env.admit(text)
    levels = make_env("comap_jax.envs.puzzles.sokoban:Sokoban")
    written = levels.admit(levels.describe("train/0"))
    assert levels.start(written).observation == levels.start("train/0").observation


def test_the_demonstrations_are_wins_on_training_tasks(example):
    episodes = read_episodes(EXAMPLES / "switchboard.jsonl")
    assert len(episodes) == 16
    for episode in episodes:
        assert episode.task_id in example.tasks("train")
        game = example.start(episode.task_id)
        assert game.observation == episode.initial_observation
        outcomes = [game.step(step.action) for step in episode.steps]
        assert [o.observation for o in outcomes] == [step.observation for step in episode.steps]
        assert outcomes[-1].success


def test_what_is_not_offered_is_replayed_or_refused(example):
    assert (example.has_expert, example.lists_actions) == (False, False)
    game = example.start("test/0")
    assert game.fork().step("flip red") == Outcome("Lit: red.", 0.0, False, False)
    assert example.counts() == {"replays": 1, "diverged_replays": 0}


def test_what_is_offered_is_used():
    env = edited("""
import copy
Board.fork = lambda self: copy.deepcopy(self)
Board.expert_action = lambda self: f"flip {min(self.lit ^ self.wanted)}"
Board.admissible_actions = lambda self: {"flip red", "flip blue"}
Switchboard.command = lambda self, action: action.lower()
Switchboard.counts = lambda self: {"fuses": 2}
Switchboard.workers = 3
""")
    assert (env.has_expert, env.lists_actions, env.workers) == (True, True, 3)
    fork = env.start("test/0").fork()
    assert fork.admissible_actions() == ["flip blue", "flip red"]
    assert [fork.step(fork.expert_action()).success for _ in range(2)] == [False, True]
    assert (env.command("FLIP"), env.counts()) == ("flip", {"fuses": 2})


def test_methods_that_a_game_only_inherits_are_not_offered():
    env = edited("""
from comap_jax.envs import Environment, Game
class Board(Board, Game): pass
class Switchboard(Switchboard, Environment): pass
""")
    assert (env.has_expert, env.lists_actions) == (False, False)
    assert env.start("test/0").fork().step("flip red").observation == "Lit: red."


def test_options_reach_the_factory():
    assert edited(lamps=3).start("test/0").observation.count(" and ") == 2
    with pytest.raises(UserError, match=r"option 'lamp'. Did you mean 'lamps'"):
        edited(lamp=3)


def test_a_factory_may_take_any_option():
    env = edited("make = lambda **options: Switchboard(options['n'])", factory="make", n=1)
    assert env.lamps == 1


def test_a_module_may_be_in_a_package_and_saved_on_windows(tmp_path):
    (tmp_path / "code/games").mkdir(parents=True)
    (tmp_path / "code/games/mine.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    assert make_env("games.mine:Switchboard", code_dir="code").max_steps == 6


def test_a_run_stores_where_its_module_is(tmp_path):
    shutil.copy(EXAMPLES / "switchboard.py", "mine.py")
    assert resolve({"env.name": "mine:Switchboard"}).env.code_dir == str(tmp_path)
    given = {"env.name": "mine:Switchboard", "env.code_dir": "code"}
    assert resolve(given).env.code_dir == str(tmp_path / "code")


def test_a_module_that_has_moved_is_found_in_the_current_folder():
    assert edited(code_dir="/no/such/folder").max_steps == 6


def test_a_module_is_not_taken_for_another_of_its_name(tmp_path):
    shutil.copy(EXAMPLES / "switchboard.py", "json.py")
    with pytest.raises(UserError, match=r"Rename json in .* taken by .*json"):
        make_env("json:Switchboard")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent:make", "no module absent in .* Set env.code_dir"),
        ("absent.inner:make", "no module absent.inner in"),
        ("games/mine.py:make", "not of the form module:factory"),
        ("mine.py:make", "not of the form module:factory"),
        ("mine:", "not of the form module:factory"),
        ("mine:SwitchBoard", "Did you mean 'Switchboard'"),
        ("mine:Board", "mine:Board failed: TypeError: .* missing 2 required"),
        ("mine", "module:factory"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    Path("mine.py").write_text(SOURCE)
    with pytest.raises(UserError, match=message):
        make_env(name)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent", rf"Cannot import mine: .* 'absent' \(.*mine.py, line {NEXT_LINE}\)"),
        ("import json; json.loads('{')", rf"JSONDecodeError.* \(.*mine.py, line {NEXT_LINE}\)"),
        ("def broken(:", rf"SyntaxError.*mine.py, line {NEXT_LINE}"),
        ("raise SystemExit(3)", "Cannot import mine: SystemExit: 3"),
        ("def Switchboard(): 1 / 0", rf"failed: ZeroDivisionError.* line {NEXT_LINE}"),
        ("def Switchboard(): pass", "an object with instruction, .*, not None"),
        ("del Switchboard.start", "an object with start,"),
        ("Switchboard.max_steps = '6'", "max_steps must be a whole number, 1 or more, not '6'"),
        ("Switchboard.instruction = None", "instruction must be a string"),
        ("Switchboard.splits = ('train')", "splits must be a list of different strings"),
        ("Switchboard.splits = ['training']", "split named 'train'. Found: training"),
        ("Switchboard.tasks = lambda *_: [1, 2]", r"tasks\('train'\) must be a list of different"),
        ("Switchboard.tasks = lambda *_: {'a', 'b'}", "must be a list of different"),
        ("Switchboard.tasks = lambda *_: ['a', 'a']", "must be a list of different"),
        ("Switchboard.tasks = lambda *_: ['a']", "two tasks or more"),
        ("Switchboard.tasks = lambda *_: ['a', 'b']", "'a' is in both train and test"),
        ("Switchboard.counts = lambda _: {'a': 0.5}", r"counts\(\) must be a dict of whole"),
        ("Switchboard.counts = lambda _: 1 / 0", r"counts\(\) failed: ZeroDivisionError"),
        ("Switchboard.start = lambda *_: 'Hello'", "a game with `observation` and `step`"),
        ("Switchboard.start = lambda *_, b=Board('', 1): b", "a new game each time"),
        ("Switchboard.start = lambda *_: {}['x']", r"start\('train/0'\) failed: KeyError"),
        ("Switchboard.check = lambda *_: open('absent')", r"check\(\) failed: FileNotFound"),
    ],
)
def test_a_mistake_is_named_before_a_run(code, message):
    with pytest.raises(UserError, match=message):
        edited(code).check("tuning")


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("None", r"the result must be \(observation, reward, done, success\), not None"),
        ("'Hi', 0, False, False, {}", "the result must be"),
        ("'Hi', 0, False, {}", "success must be True or False, not {}"),
        ("'Hi', 0, 'no', False", "done must be True or False"),
        ("'Hi', float('nan'), False, False", "reward must be a finite number, not nan"),
        ("b'Hi', 0, False, False", "observation must be a string"),
    ],
)
def test_a_wrong_result_of_a_step_is_named(result, message):
    game = edited(f"Board.step = lambda *_: ({result})").start("test/0")
    with pytest.raises(UserError, match=rf"step\('go'\): {message}"):
        game.step("go")


@pytest.mark.parametrize("method", ["fork", "expert_action", "admissible_actions"])
def test_a_wrong_result_of_an_optional_method_is_named(method):
    game = edited(f"Board.{method} = lambda self: self").start("test/0")
    with pytest.raises(UserError, match=rf"{method}\(\) must be a"):
        getattr(game, method)()


def test_numpy_results_become_plain_ones():
    env = edited("import numpy as np\nBoard.step = lambda *_: ('', np.float32(1), np.True_, 1)")
    assert repr(env.start("test/0").step("go")) == repr(Outcome("", 1.0, True, True))


def test_figures_and_counts_become_plain_json(tmp_path):
    env = edited("""
import numpy as np
Switchboard.counts = lambda _: {"a": np.int64(2)}
Switchboard.figures = lambda *_: {"a": np.float32(0.5), "b": [np.arange(2), np.True_], "c": np.nan}
""")
    assert json.dumps(env.counts()["a"]) == "2"
    assert json.dumps(env.figures([], tmp_path)) == '{"a": 0.5, "b": [[0, 1], true], "c": null}'


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("None", "must be a dict that JSON can hold, not None"),
        ("{'a': {1}}", "must be a dict that JSON can hold"),
        ("1 / 0", f"failed: ZeroDivisionError.* line {NEXT_LINE}"),
    ],
)
def test_a_mistake_in_figures_is_named(tmp_path, result, message):
    with pytest.raises(UserError, match=rf"figures\(\) {message}"):
        edited(f"Switchboard.figures = lambda *_: {result}").figures([], tmp_path)


def test_its_progress_becomes_a_plain_number():
    env = edited("import numpy as np\nSwitchboard.progress = lambda *_: np.float32(0.5)")
    assert repr(env.progress(None)) == "0.5"


@pytest.mark.parametrize("result", ["None", "'far'", "float('nan')", "60"])
def test_a_mistake_in_progress_is_named(result):
    with pytest.raises(UserError, match=r"progress\(\) must be a number from 0 to 1"):
        edited(f"Switchboard.progress = lambda *_: {result}").progress(None)


def test_it_cannot_take_the_name_of_a_benchmark():
    assert edited("Switchboard.name = 'webshop'").name == "mine:Switchboard"


def test_an_exception_in_a_game_is_a_fault_with_its_cause():
    env = edited("Board.step = lambda *_: 1 / 0")
    with pytest.raises(EnvFault, match=rf"step\('go'\).* by zero .*line {NEXT_LINE}") as fault:
        env.start("test/0").step("go")
    assert isinstance(fault.value.__cause__, ZeroDivisionError)
    env.theirs.lamps = 99
    with pytest.raises(EnvFault, match=r"start\('test/0'\) failed: ValueError: .*mine.py"):
        env.start("test/0")


def breaking(condition, mishap):
    return f"""
def start(self, task):
    if {condition}:
        {mishap}
    return Board(task, 2)
Switchboard.start = start
Switchboard.type_of_task = lambda self, task: min(self.start(task).wanted)
"""


@pytest.mark.parametrize(
    "mishap", ["1 / 0", "return None", "raise ConnectionError", "raise SystemExit(1)"]
)
def test_tasks_that_cannot_start_spare_the_others(mishap):
    env = edited(breaking("int(task.split('/')[1]) < 10", mishap))
    for split in env.splits:
        env.check(split)
    assert (env.has_expert, env.type_of_task("test/0")) == (False, None)
    assert env.type_of_task("test/10") in env.start("test/10").observation
    with pytest.raises(EnvFault, match=r"start\('train/0'\)"):
        env.start("train/0")


def test_a_split_none_of_whose_tasks_start_is_refused():
    with pytest.raises(UserError, match=r"No task starts, of 50 tried.*ZeroDivisionError"):
        edited(breaking("'test' in task", "1 / 0")).check("test")


STATUS = "httpx.Response({}, request=httpx.Request('GET', '/')).raise_for_status()"


@pytest.mark.parametrize("place", ["", "Switchboard.__init__", "Switchboard.start"])
@pytest.mark.parametrize(
    ("mishap", "kind"),
    [
        ("httpx.get(f'http://127.0.0.1:{deaf.getsockname()[1]}', trust_env=False)", EnvFault),
        (STATUS.format(503), EnvFault),
        (STATUS.format(404), UserError),
        ("open('absent')", UserError),
    ],
)
def test_an_outage_at_the_start_is_no_mistake_of_the_user(place, mishap, kind):
    code = f"""
import httpx, socket
def fail(*_):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        {mishap}
{f"{place} = fail" if place else "fail()"}
"""
    with pytest.raises(kind, match=r"mine\.py, line"):
        edited(code).check("train")


@pytest.mark.parametrize(
    ("code", "use"),
    [
        ("hang()", "env"),
        ("Switchboard.__init__ = hang", "env"),
        ("Switchboard.tasks = hang", "env"),
        ("Switchboard.instruction = property(hang)", "env"),
        ("Switchboard.has_expert = property(hang)", "env.has_expert"),
        ("Switchboard.check = hang", "env.check('test')"),
        ("Switchboard.start = hang", "env.check('test')"),
        ("Switchboard.is_rejection = hang", "env.rejects('', '', '')"),
        ("Switchboard.command = hang", "env.command('')"),
        ("Switchboard.condense = hang", "env.condense('')"),
        ("Switchboard.figures = hang", "env.figures([], None)"),
        ("Switchboard.close = hang", "env.close()"),
        ("Board.observation = property(hang, lambda *_: None)", "env.start('test/0')"),
        ("Board.__getattr__ = hang", "env.start('test/0')"),
        ("Board.close = hang", "env.start('test/0').close()"),
    ],
)
def test_the_timeout_covers_every_call(code, use, monkeypatch):
    set_timer = signal.setitimer

    def hang(*_):
        """Lets the timer, if one is set, run out at once."""
        assert set_timer(signal.ITIMER_REAL, 0.001, 5)[0]
        threading.Event().wait()

    monkeypatch.setattr(builtins, "hang", hang, raising=False)
    with pytest.raises(EnvFault, match=r"no answer in 90 seconds \(env.timeout\)"):
        eval(use, {"env": edited(code, timeout=90)})


@pytest.mark.parametrize(("count", "held"), [(2, 1), (19, 1), (200, 20), (5000, 200)])
def test_tuning_is_held_out_by_id(count, held):
    train = [f"task {number}" for number in range(count)]
    splits = with_tuning({"train": train, "test": ["other"]})
    assert (len(splits["tuning"]), splits["test"]) == (held, ["other"])
    assert sorted(splits["train"] + splits["tuning"]) == sorted(train)
    assert with_tuning({"train": train[::-1]})["tuning"] == splits["tuning"][::-1]


def test_a_given_tuning_split_is_kept_unless_it_is_trained_on():
    assert with_tuning(given := {"train": ["a"], "tuning": ["b"]}) == given
    with pytest.raises(UserError, match="'a' is in both"):
        with_tuning({"train": ["a"], "tuning": ["a"]})


def test_a_task_that_is_tuned_on_is_not_tested_on():
    with pytest.raises(UserError, match="'b' is in both tuning and test"):
        with_tuning({"train": ["a"], "tuning": ["b"], "test": ["b", "c"]})


@pytest.mark.slow
def test_smoke_runs_every_stage_and_is_reopened_from_another_folder(tmp_path):
    workdir = tmp_path / "run"
    flags = [
        "--config.env.name=switchboard:Switchboard",
        f"--config.env.code_dir={EXAMPLES}",
        f"--config.data.demonstrations={EXAMPLES / 'switchboard.jsonl'}",
        "--config.rounds.count=1",
        "--config.env.max_steps=3",
    ]
    assert main([*SMOKE, *flags, f"--workdir={workdir}"]) == 0
    assert results(workdir)["stages"] == ["warm_start", "reflection_init", "round_1"]
    assert "held_out" in results(workdir)["unavailable"]
    assert "expert" not in results(workdir)["privileges"]
    assert results(workdir)["costs"]["training"]["expert_queries"] == 0

    del sys.modules["switchboard"]
    sys.path.remove(str(EXAMPLES))
    with contextlib.chdir(workdir):
        load_agent(".")
    assert sys.modules["switchboard"].__file__ == str(EXAMPLES / "switchboard.py")


def test_a_symmetry_is_optional(example):
    assert not example.has_symmetry
    inherits = "from comap_jax.envs import Environment\nSwitchboard.symmetry = Environment.symmetry"
    assert not edited(inherits).has_symmetry
    sys.modules.pop("mine")
    mirrored = edited("Switchboard.symmetry = lambda self, episode, rng: str.upper")
    assert mirrored.has_symmetry and mirrored.symmetry(None, None)("on") == "ON"


@pytest.mark.parametrize("returned", ["len", "None", "lambda text: 1 / 0"])
def test_a_wrong_symmetry_is_named(returned):
    env = edited(f"Switchboard.symmetry = lambda self, episode, rng: {returned}")
    with pytest.raises(UserError, match="symmetry"):
        env.symmetry(None, None)("on")
