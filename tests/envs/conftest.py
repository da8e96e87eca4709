"""Environments, small data folders and ways of playing, for the tests of this folder."""

import json
import random
import tarfile

import pytest

from comap_jax.envs import make_env

SMALL_GAME = (
    "valid_unseen/look_at_obj_in_light-Bowl-None-DeskLamp-308/trial_T20190907_133919_856963"
)


@pytest.fixture(scope="session")
def household():
    return make_env("household")


@pytest.fixture(scope="session")
def alfworld(alfworld_data):
    return make_env("alfworld", data_dir=alfworld_data)


@pytest.fixture(params=["household", "alfworld"])
def env(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def small_game():
    """The id of a game in which several drawers share a spot."""
    return SMALL_GAME


@pytest.fixture
def copy_game(alfworld_data, tmp_path):
    """Copies a real game, after an edit of its fields, into the data folder `tmp_path`."""

    def copy(task=SMALL_GAME, edit=lambda fields: fields):
        relative = f"json_2.1.1/{task}/game.tw-pddl"
        fields = json.loads((alfworld_data / relative).read_text())
        path = tmp_path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(edit(fields), indent=1))
        return path

    return copy


@pytest.fixture
def regenerate(alfworld_data):
    """An edit that gives a game the new grammar, as ALFWorld's generator does."""

    def edit(fields):
        task = fields["grammar"].partition("Your task is to: ")[2].partition('."')[0]
        grammar = (alfworld_data / "logic/alfred.twl2").read_text().replace("UNKNOWN GOAL", task)
        domain = (alfworld_data / "logic/alfred.pddl").read_text()
        return fields | {"grammar": grammar, "pddl_domain": domain, "walkthrough": ["look"]}

    return edit


@pytest.fixture
def solve():
    """Lets the expert play. Returns its actions if it wins within the limit, and None if not."""

    def play(game, limit=40):
        actions = []
        for _ in range(limit):
            actions.append(game.expert_action())
            if game.step(actions[-1]).success:
                return actions
        return None

    return play


@pytest.fixture
def wander():
    """Plays seeded random actions, each verb as likely as any other. Returns the transcript."""

    def play(game, steps, seed=0):
        rng = random.Random(seed)
        transcript = []
        for _ in range(steps):
            actions = game.admissible_actions()
            verb = rng.choice(sorted({action.split()[0] for action in actions}))
            action = rng.choice([action for action in actions if action.startswith(verb)])
            transcript.append((action, game.step(action).observation))
        return transcript

    return play


@pytest.fixture(scope="session")
def tau_bench_data(shared_data, tmp_path_factory):
    """A data folder with both domains."""
    folder = tmp_path_factory.mktemp("tau_bench")
    with tarfile.open(shared_data / "tau_bench" / "tau_bench_data.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
