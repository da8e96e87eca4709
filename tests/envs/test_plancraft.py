"""PlanCraft against its authors' episodes and their own game."""

import collections
import copy
import importlib.util
import json
import lzma
import random
from unittest import mock

import pytest

from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs import make_env
from comap_jax.envs.plancraft import text
from comap_jax.errors import UserError
from comap_jax.evaluation import metrics
from tests.envs.conformance import Conformance


@pytest.fixture(scope="module")
def env():
    pytest.importorskip("plancraft", reason="needs: pip install --no-deps plancraft==0.4.9")
    return make_env("plancraft", generated=200)


class TestConformance(Conformance):
    pass


def test_the_recorded_episodes_replay_to_the_letter_but_for_air(env, shared_data):
    lines = lzma.decompress((shared_data / "plancraft/val_oracle_episodes.jsonl.xz").read_bytes())
    episodes, differing = list(map(json.loads, lines.splitlines())), set()
    for episode in episodes:
        game = env.start(episode["id"])
        for recorded, action in zip(episode["observations"], episode["actions"], strict=True):
            if game.observation != recorded:
                differing.add(episode["id"])
            shown = [line for line in game.observation.split("\n") if " - air " not in line]
            assert shown == recorded.split("\n")
            outcome = game.step(action)
        assert outcome.success
    assert (len(episodes), differing) == (470, {"VAL0335", "VAL0412", "VAL0431"})


def test_random_play_is_as_in_the_official_game(env, monkeypatch):
    simple = pytest.importorskip("plancraft.simple", exc_type=ImportError)

    monkeypatch.setattr("plancraft.environment.env.CraftingTableGUI", mock.MagicMock())  # Images.
    rng, examples = random.Random(0), simple.get_plancraft_examples("val.small")
    slots = [*text.SLOTS[:14], "[I37]", "[I0]", "[A4]", "[7]", "[I100]", "I1"]
    for example in examples[::4]:
        theirs, ours = simple.PlancraftGymWrapper(copy.deepcopy(example)), env.start(example.id)
        for _ in range(25):
            held = list(text.stacks(ours.observation)) or slots
            source, destination = (rng.choice(rng.choice([held, slots])) for _ in range(2))
            verb, quantity = rng.choice(["move", "smelt"]), rng.choice([0, 1, 1, 2, 65])
            guess = f"{verb}: from {source} to {destination} with quantity {quantity}"
            odd = rng.choice(["", "look", "impossible:", "move: it"])
            kinds = ours.expert_action(), rng.choice(ours.admissible_actions()), guess, odd
            action = rng.choices(kinds, (8, 2, 6, 1))[0]
            (seen, reward, done, _, _), outcome = theirs.step(action), ours.step(action)
            assert (outcome.observation, outcome.reward, outcome.done) == (
                seen["text"],
                reward,
                done,
            )
            if done:
                break


def test_the_expert_wins_val_and_generated_tasks(env):
    tasks = env.tasks("val") + env.tasks("train")[-200:]
    assert [task for task in tasks if not demonstrate(env, task, env.max_steps).success] == []


def test_the_expert_clears_a_cluttered_grid(env):
    rng = random.Random(0)
    for task in env.tasks("proplay")[:120:3]:
        game = env.start(task)
        for _ in range(4):
            moves = (a for a in game.admissible_actions() if a[0] == "m" and "[0]" not in a)
            game.step(rng.choice(list(moves)))
        assert any(game.step(game.expert_action()).success for _ in range(30)), task


def test_proplays_stream_runs_from_easy_to_hard(env):
    kinds = list(map(env.type_of_task, env.tasks("proplay")))
    assert kinds == ["easy"] * 80 + ["medium"] * 40 + ["hard"] * 67


def test_impossible_tasks_and_their_action_can_be_left_out(env):
    kinds = collections.Counter(map(env.type_of_task, env.tasks("test")))
    solvable = make_env("plancraft", impossible=False)
    assert (kinds.total(), kinds["impossible"], len(solvable.tasks("test"))) == (580, 100, 480)
    task = solvable.tasks("test")[0]
    assert env.start(task).step(text.GIVE_UP).done
    assert solvable.is_rejection(solvable.start(task).step(text.GIVE_UP).observation)


def test_facts_survive_condensing_and_the_echo_knows_moves_but_no_recipe(env):
    scores = collections.defaultdict(set)
    for task in env.tasks("val")[:40]:
        episode = demonstrate(env, task, env.max_steps)
        for before, step in zip(metrics.observations(episode), episode.steps, strict=False):
            after = step.observation
            ours, echo = metrics.scores(env, before, step.action, env.condense(after), after)
            assert ours == 1
            scores["[0]" in before + after or "smelt:" in step.action].add(echo)
    assert scores[False] == {1} and min(scores[True]) < 1


def test_missing_data_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for options in {}, {"data_dir": tmp_path}:
        with pytest.raises(UserError, match="pip install --no-deps plancraft"):
            make_env("plancraft", **options)
