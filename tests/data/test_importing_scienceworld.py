"""The numbers that ETO and AgentTraj give to tasks, and ETO's demonstration on the simulator."""

import importlib.resources
import json
import types

import pytest

from comap_jax.data.importing.formats import ScienceWorld
from comap_jax.data.importing.records import Keys
from comap_jax.envs.scienceworld.tasks import VARIATIONS, current_name

PAINT = "chemistry-mix-paint-secondary-color"


@pytest.fixture(scope="module")
def episode_format():
    return ScienceWorld(types.SimpleNamespace(splits=()))


def test_etos_numbers_are_those_of_its_own_table(episode_format, shared_data):
    for name, number in json.loads(
        (shared_data / "scienceworld/taskname2id.json").read_text()
    ).items():
        assert episode_format.named(Keys(id=f"{number}_7")) == [f"{current_name(name)}/7"]


def test_agenttrajs_numbers_skip_a_task_that_the_server_has(episode_format):
    table = json.loads((importlib.resources.files("scienceworld") / "tasks.json").read_text())

    def lined_up(*skipped):
        omitted = {"5-1", "5-2", "9-1", "9-2", "9-3", "10-1", "10-2", *skipped}
        names = [row["task_name"] for row in table if row["task_id"] not in omitted]
        return [f"{name}/{n}" for name in names for n in range(VARIATIONS[name])]

    served = lined_up()
    for number, task in enumerate(lined_up("2-3")):
        tasks = episode_format.named(Keys(item_id=f"sciworld_{number}"))
        assert (tasks[0], tasks[-1]) == (task, served[number])


@pytest.mark.slow
def test_etos_demonstration_is_found_by_number_or_by_text(build, shared_data):
    (messages,) = json.loads((shared_data / "trajectories/eto_sciworld_icl.json").read_text())
    lost = [*messages[:1], {"role": "assistant", "content": "focus on air"}, *messages[1:]]
    keys = [{"id": "18_9"}, {"item_id": "sciworld_3877"}, {"item_id": "sciworld_4177"}, {}]
    records = [key | {"conversations": messages} for key in [*keys, {"id": "0_9"}]]
    built = build(
        [*records, {"id": "18_9", "conversations": lost}],
        *("--config.env.name=scienceworld", f"--config.env.task_types={PAINT}"),
        *("--config.env.workers=1", "--skip_bad"),
    )
    episodes = built.episodes("train")
    assert [(e.task_id, e.success, len(e.steps)) for e in episodes] == [(f"{PAINT}/9", True, 7)] * 4
    assert episodes[0].steps[-1].observation == "You focus on the green paint."
    assert "cupboard door is closed" in episodes[0].steps[2].observation
    assert "line 5: As task 'boil/9': The record begins with" in built.printed
    assert "ends without a win at action 1 of 8" in built.printed
