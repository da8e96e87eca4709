"""ETO's own files, and the official engine's episodes in the forms of ETO and AgentTraj."""

import json
import re

import pytest

from comap_jax.envs import make_env
from comap_jax.errors import UserError
from comap_jax.runner.inputs import read_demonstrations
from tests.runs import config_from

ETO_GAME = (
    "train/pick_and_place_simple-ToiletPaper-None-ToiletPaperHanger-406/"
    "trial_T20190908_122807_136741"
)


@pytest.fixture(scope="module")
def plans(shared_data):
    lines = (shared_data / "alfworld/planner_replays.jsonl").read_text().splitlines()
    return {"/".join(plan["game"].split("/")[1:4]): plan for plan in map(json.loads, lines)}


@pytest.fixture(scope="module")
def games(alfworld_data, plans, tmp_path_factory):
    """Small data folders of both grammars. The second has ALFWorld's newer files of rules."""
    folders = {grammar: tmp_path_factory.mktemp(grammar) for grammar in ("old", "new")}
    rules = (alfworld_data / "logic/alfred.twl2").read_text()
    domain = (alfworld_data / "logic/alfred.pddl").read_text()
    trials = (alfworld_data / "json_2.1.1" / ETO_GAME).parent.iterdir()
    for task in *plans, *("/".join(trial.parts[-3:]) for trial in trials):
        relative = f"json_2.1.1/{task}/game.tw-pddl"
        old = json.loads((alfworld_data / relative).read_text())
        goal = old["grammar"].partition("Your task is to: ")[2].partition('."')[0]
        new = old | {"grammar": rules.replace("UNKNOWN GOAL", goal), "pddl_domain": domain}
        for folder, fields in zip(folders.values(), (old, new), strict=True):
            (folder / relative).parent.mkdir(parents=True)
            (folder / relative).write_text(json.dumps(fields))
    return folders


@pytest.fixture
def on(games):
    return lambda grammar: ["--config.env.name=alfworld", f"--config.env.data_dir={games[grammar]}"]


@pytest.fixture
def eto(shared_data):
    (record,) = json.loads(
        (shared_data / "trajectories/eto_alfworld_sft_one_record.json").read_text()
    )
    return record


@pytest.mark.parametrize("name", ["eto_alfworld_sft_one_record.json", "eto_alfworld_icl.json"])
@pytest.mark.parametrize(
    ("grammar", "action", "reply"),
    [
        ("old", "put toiletpaper 1 in/on", "You put the toiletpaper 1 in/on the"),
        ("new", "move toiletpaper 1 to", "You move the toiletpaper 1 to the"),
    ],
)
def test_etos_files_win_in_both_grammars(build, on, shared_data, name, grammar, action, reply):
    built = build(shared_data / "trajectories" / name, *on(grammar))
    (episode,) = built.episodes("tuning")
    assert (episode.task_id, episode.success, episode.reward) == (ETO_GAME, True, 1.0)
    assert episode.steps[-1].action == f"{action} toiletpaperhanger 1"
    assert episode.steps[-1].observation == f"{reply} toiletpaperhanger 1."
    assert episode.steps[0].thought.startswith("I need to place")
    assert "Set aside as tuning" in built.printed and "other observations" not in built.printed


def test_agenttraj_records_regain_the_official_engines_text(build, on, games, plans):
    env, records = make_env("alfworld", data_dir=games["old"]), []
    for task, plan in plans.items():
        opening = env.start(task).observation.split("\n\n", 1)[1].replace("\n\n", "\n")
        turns = [("human", None, "Play."), ("gpt", False, "OK. I will.")]
        turns.append(("human", None, f"{opening}\nAVAILABLE ACTIONS: inventory,look"))
        for action, reply in zip(plan["actions"], plan["observations"], strict=True):
            turns.append(("gpt", True, f"Action: {action} "))
            turns.append(("human", None, re.sub(r"You arrive at loc \d+\. ", "", reply)))
        messages = [{"from": s, "loss": loss, "value": text} for s, loss, text in turns[:-1]]
        records.append({"item_id": "_".join(task.split("/")[1:]), "conversations": messages})

    built = build(json.dumps(records).encode(), *on("old"))
    found = {
        e.task_id: [step.observation for step in e.steps] for e in built.episodes() if e.success
    }
    assert found == {task: plan["observations"] for task, plan in plans.items()}
    for split in env.splits:
        expected = [task for task in plans if task in env.tasks(split)]
        assert [episode.task_id for episode in built.episodes(split)] == expected


def test_a_dataset_of_the_other_grammar_is_refused_and_translates_both_ways(build, on):
    noisy = "--config.data.episodes=16", "--config.data.noise=0.3", "--config.env.max_steps=40"
    old = build(None, *on("old"), *noisy)
    config = config_from("smoke", [*on("new"), f"--config.data.demonstrations={old.folder}"])
    with pytest.raises(UserError, match=r"another grammar.*--mode=data --source="):
        read_demonstrations(config)

    new = build(old.folder, *on("new"))
    config = config_from("smoke", [*on("new"), f"--config.data.demonstrations={new.folder}"])
    verbs = {step.action.split()[0] for e in read_demonstrations(config) for step in e.steps}
    assert "move" in verbs and "put" not in verbs
    assert build(new.folder, *on("old")).episodes() == old.episodes()


def test_a_goal_may_have_its_other_wording_and_a_path_any_root(build, on, eto):
    text = json.dumps(eto).replace("put a toiletpaper in", "put some toiletpaper on")
    path = "C:\\games\\" + ETO_GAME.replace("/", "\\") + "\\game.tw-pddl"
    (episode,) = build([json.loads(text) | {"game_file": path}], *on("new")).episodes()
    assert episode.success and episode.initial_observation.endswith("in toiletpaperhanger.")


def test_records_of_other_games(refuse, on, eto, plans):
    other_goal = json.dumps(eto["conversations"]).replace("put a toiletpaper", "put a dragon")
    records = [
        eto | {"game_file": next(iter(plans))},
        eto | {"game_file": ETO_GAME + "0"},
        json.loads(other_goal),
    ]
    first, second, third = refuse(json.dumps(records).encode(), *on("old")).splitlines()[1:]
    assert "record 1: " in first and "put a toiletpaper" in first
    assert "record 2: " in second and "not among those of the data folder" in second
    assert "record 3: " in third and "put a dragon" in third
