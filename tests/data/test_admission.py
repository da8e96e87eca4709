"""A run trains on episodes of its training tasks alone, and imitates those that were won."""

import dataclasses
import hashlib
import itertools
import json
import types

import pytest

from comap_jax.data import dataset
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.importing.admission import admit, training_episodes
from comap_jax.envs import make_env
from comap_jax.errors import EnvFault, UserError
from tests import scripted


def household(seed=0):
    """Lists fewer tasks than it can play."""
    env = make_env("household", seed=seed)
    env.tasks = lambda split: [f"{split}/{number}" for number in range(20)]
    return env


def opening_with(name="corridors", **openings):
    """Has the tasks `train/N` and `tuning/N`, which open with the given texts."""
    env, texts = scripted.Corridors(), {}
    for split, listed in openings.items():
        texts |= {f"{split}/{number}": text for number, text in enumerate(listed)}

    def start(task):
        if task not in texts:
            raise UserError("Unknown task.")
        if texts[task] is None:
            raise EnvFault("It does not start.")
        return types.SimpleNamespace(observation=texts[task], close=lambda: None)

    env.name, env.start = name, start
    env.tasks = lambda split: [task for task in texts if task.startswith(split)]
    return env


def won(task, opening):
    return Episode(task, True, 1.0, opening, (Step("go", "Done."),))


@pytest.fixture(scope="module")
def env():
    return household()


@pytest.fixture(scope="module")
def good(env):
    return demonstrate(env, "train/0", 30)


@pytest.fixture
def file(tmp_path):
    numbers = itertools.count()

    def write(*records):
        values = [r.to_json() if isinstance(r, Episode) else r for r in records]
        (path := tmp_path / str(next(numbers))).write_text("\n".join(map(json.dumps, values)))
        return path

    return write


@pytest.fixture(params=["file", "dataset"])
def stored(request, file, env, tmp_path):
    def write(*episodes):
        dataset.write(tmp_path / "d", env, {"train": episodes}, "mine.jsonl")
        return tmp_path / "d"

    return file if request.param == "file" else write


def test_held_out_tasks_are_left_out_and_lost_episodes_not_imitated(env, good, stored, capsys):
    others = [demonstrate(env, task, 30) for task in ("tuning/1", "valid_seen/1", "train/20")]
    lost = demonstrate(env, "train/1", 2)
    (first, second), counts = admit(stored(good, lost, *others), env)
    assert first == good
    assert second.steps == tuple(dataclasses.replace(step, random=True) for step in lost.steps)
    left_out = {"tuning": 1, "valid_seen": 1, "unlisted": 1}
    assert counts == {"trained_on": 2, "not_imitated": 1, "left_out": left_out}
    said = capsys.readouterr().err
    assert "Set aside as valid_seen" in said and "Not won, and not imitated: 1" in said


def test_only_held_out_tasks_are_refused(env, stored):
    with pytest.raises(UserError, match="only held-out ones: 1 in tuning"):
        admit(stored(demonstrate(env, "tuning/1", 30)), env)


def test_a_graded_reward_is_imitated_from_the_threshold_on(env, good, stored):
    graded = [dataclasses.replace(good, success=False, reward=r) for r in (0.5, 0.75)]
    path = stored(*graded)
    for min_reward, imitated in (None, [False, False]), (0.75, [False, True]), (0, [True, True]):
        episodes = training_episodes(path, env, min_reward)
        assert [not episode.steps[-1].random for episode in episodes] == imitated


@pytest.mark.parametrize("task", [None, "", 7, "run 7", "train/3", "tuning/3"])
def test_a_held_out_task_is_known_by_its_opening(env, good, file, task):
    held = demonstrate(env, "valid_unseen/2", 30).to_json() | {"task_id": task}
    reworded = held | {"initial_observation": held["initial_observation"].upper() + "\n"}
    episodes, counts = admit(file(good, held, reworded), env, unlisted=True)
    assert (episodes, counts["left_out"]) == ([good], {"valid_unseen": 2})


@pytest.mark.parametrize(
    ("name", "train", "tuning"),
    [
        ("corridors", "Ride from 2 to 5.", "Ride from 5 to 2."),
        ("corridors", "#P_X#", "P_X##"),
        ("alfworld", "A bed.\nYour task is to: sleep.", "A sofa.\nYour task is to: sleep."),
    ],
)
def test_the_nearest_opening_outweighs_an_id(file, name, train, tuning):
    env = opening_with(name, train=[train], tuning=[tuning])
    kept = [won("train/0", train), won("", train)]
    assert training_episodes(file(*kept, won("train/0", tuning), won("", tuning)), env) == kept


def test_an_opening_of_both_splits_needs_its_training_id(file):
    env = opening_with(train=["Go."], tuning=["Go."])
    episodes = [won(task, "Go.") for task in ("train/0", "tuning/0", "")]
    assert training_episodes(file(*episodes), env) == episodes[:1]


@pytest.mark.parametrize("task", ["train/0", "tuning/0", "mine", ""])
def test_another_games_episodes_are_refused(env, good, file, task):
    reseeded = dataclasses.replace(demonstrate(household(1), "train/0", 30), task_id=task)
    for other in won(task, "All lamps are off."), reseeded:
        with pytest.raises(UserError, match="line 2: It is not of this run's games"):
            admit(file(good, other), env)
        kept = [good] if task == "tuning/0" else [good, other]
        assert training_episodes(file(good, other), env, unlisted=True) == kept


def test_a_task_that_cannot_start_is_told_from_an_outage(file):
    path = file(*(episodes := [won("train/0", "A."), won("", "B.")]))
    assert training_episodes(path, opening_with(train=[None, "B."], tuning=[None])) == episodes
    with pytest.raises(EnvFault):
        admit(path, opening_with(train=[None, None], tuning=[None]))


def test_a_replay_fills_in_what_a_file_does_not_say(env, good, file, chat):
    turns = zip(*((step.action, step.observation) for step in good.steps), strict=True)
    records = [
        chat(good.initial_observation, *turns),
        {"task_id": "train/0", "steps": [{"action": step.action} for step in good.steps]},
        good.to_json() | {"success": None, "reward": None},
        demonstrate(env, "train/0", 2).to_json() | {"success": None},
    ]
    *wins, lost = training_episodes(file(*records), env)
    for episode in wins:
        assert (episode.task_id, episode.success, episode.reward) == ("train/0", True, 1.0)
        read = [dataclasses.replace(step, thought=None) for step in episode.steps]
        assert tuple(read) == good.steps
    assert all(step.random for step in lost.steps)


def test_other_tools_spellings_and_keys_are_read_and_named(env, good, file, capsys):
    record = good.to_json() | {
        "success": "true",
        "reward": "1",
        "format_version": "1",
        "model": "m",
    }
    for step, marks in zip(record["steps"], [{"random": 1}, {"weight": 0}], strict=False):
        step |= marks | {"reward": 0.0}
    (episode,) = training_episodes(file(record), env)
    assert episode.success and [step.random for step in episode.steps[:3]] == [True, True, None]
    assert "'model' (1), 'steps.reward' (1)" in capsys.readouterr().err


def test_a_file_keeps_the_fingerprint_that_stored_runs_have(file):
    """The digest was computed by version 0.1.0."""
    env = make_env("examples.switchboard:Switchboard")
    flips = [{"action": "flip blue", "observation": "Lit: blue.", "random": False, "p": 0.5}]
    flips += [{"action": "flip white", "observation": "Lit: blue white.", "thought": ""}]
    opening = "All lamps are off. Light blue and white."
    heads = (True, 1.0), (1, 1), ("True", "1"), (None, None), (1.0, None)
    records = [{"success": success, "reward": reward, "steps": flips} for success, reward in heads]
    records.append({"success": False, "reward": 0, "steps": []})
    path = file(*({"task_id": "train/0", "initial_observation": opening} | r for r in records))
    written = "".join(map(repr, training_episodes(path, env)))
    assert hashlib.sha256(written.encode()).hexdigest()[:16] == "e251bd9a59efe7b3"


def test_games_are_started_once_unless_the_file_changes(file):
    env = opening_with(train=["A.", "B."], tuning=[])
    path, start, started = file(won("train/0", "A.")), env.start, []
    env.start = lambda task: started.append(task) or start(task)
    assert admit(path, env) == admit(path, env) and started == ["train/0"]
    path.write_text(json.dumps(won("train/1", "B.").to_json()))
    assert training_episodes(path, env) == [won("train/1", "B.")]
