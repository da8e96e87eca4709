"""A task that keeps failing is lost and named, and an outage stops the run."""

import collections

import jax
import pytest

from comap_jax.config import resolve
from comap_jax.core.harness import Harness, Progress
from comap_jax.envs.starting import Defect
from comap_jax.errors import EnvFault
from comap_jax.inference.requests import Act
from tests import scripted

TASKS = [f"tuning/{i}" for i in range(8)]


def play(fails, workers=0, folder=None, tasks=TASKS):
    """`fails(task, its games so far, action or None at the start)` returns the cause of a fault.

    Returns whether each task was won, and the harness.
    """
    started = collections.Counter()

    def check(task, action):
        if cause := fails(task, started[task], action):
            raise (EnvFault if isinstance(cause, OSError) else Defect)(str(cause))

    def game(task):
        class Breaking(scripted.Corridor):
            def step(self, action):
                check(task, action)
                return super().step(action)

        started[task] += 1
        check(task, None)
        return Breaking(2)

    def program(task, initial_observation):
        return task, (yield Act("walk")).success

    env, backend = scripted.Corridors(game, workers), scripted.Backend(None)
    h = Harness(resolve(), env, backend, progress=Progress(folder))
    return dict(h.rollout("phase", {}, [(t, 0) for t in tasks], program, tuple[str, bool])), h


def never(*_):
    return None


@pytest.mark.parametrize("workers", [0, 3])
def test_a_fault_is_retried_and_a_second_one_loses_the_episode(workers, tmp_path):
    def fails(task, games, action):
        return action and games <= {TASKS[1]: 1, TASKS[5]: 2}.get(task, 0) and OSError("gone")

    for faults in fails, never:  # The second time it is resumed.
        won, harness = play(faults, workers, tmp_path)
        assert won == {task: task != TASKS[5] for task in TASKS}
        assert (harness.costs.env_faults, harness.faults) == (3, {TASKS[5]: "gone"})


def test_a_game_that_raises_on_every_command_of_the_agent_scores_nothing():
    won, harness = play(lambda task, games, action: action == "walk" and ValueError("what?"))
    assert won == dict.fromkeys(TASKS, False) and list(harness.faults) == TASKS


@pytest.mark.parametrize("tasks", [TASKS, TASKS[:1]])
def test_a_task_that_cannot_start_is_named(tasks):
    won, harness = play(lambda task, *_: task == TASKS[0] and ValueError("broken"), tasks=tasks)
    assert (list(won), harness.faults) == (tasks[1:], {TASKS[0]: "broken"})


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(
    "fails",
    [
        lambda task, games, action: RuntimeError("down"),
        lambda task, games, action: action and RuntimeError("down"),
        lambda task, games, action: task in TASKS[:3] and action and ConnectionError("down"),
    ],
    ids=["starts", "steps", "some connections"],
)
def test_an_outage_ends_the_run_and_a_resume_plays_it_again(fails, workers, tmp_path):
    with pytest.raises(EnvFault, match="down"):
        play(fails, workers, tmp_path)
    assert play(never, workers, tmp_path)[0] == dict.fromkeys(TASKS, True)


def test_an_outage_that_begins_at_the_last_task_is_no_failure():
    calls = iter(range(100))
    with pytest.raises(EnvFault, match="down"):
        play(lambda task, games, action: action and next(calls) >= 7 and RuntimeError("down"))


def test_a_host_notices_an_outage_in_its_own_small_share(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 8)
    with pytest.raises(EnvFault, match="down"):
        play(lambda *_: ConnectionError("down"))
