"""Our OpenEnv client, against that package's own server and beside its own client."""

import contextlib
import json

import pytest

from comap_jax.envs import make_env
from comap_jax.errors import EnvFault, UserError
from tests.envs.conformance import Conformance
from tests.envs.openenv_server import FIELDS, serving
from tests.servers import Response, Server


@pytest.fixture(scope="module")
def url():
    with serving(games=32) as address:
        yield address


@pytest.fixture
def env(url):
    return make_env("openenv", url=url, **FIELDS)


class TestConformance(Conformance):
    def actions(self, env, task):
        return ["1", "9", "5"]


def test_interleaved_games_are_those_of_the_official_client(env, url):
    from openenv import GenericEnvClient

    with contextlib.ExitStack() as stack:
        pairs = []
        for seed in range(4):
            theirs = stack.enter_context(GenericEnvClient(base_url=url).sync())
            ours = stack.enter_context(contextlib.closing(env.start(str(seed))))
            assert ours.observation == theirs.reset(seed=seed).observation["hint"]
            pairs.append((ours, theirs))
        wins = 0
        for guess in range(1, 10):
            for ours, theirs in pairs:
                a, b = ours.step(str(guess)), theirs.step({"guess": guess})
                assert (a.observation, a.reward) == (b.observation["hint"], b.reward or 0)
                assert a.done == a.success == b.done
                wins += a.success
    assert wins == 4


def test_with_no_fields_named_both_sides_are_json(url):
    env = make_env("openenv", url=url, action_field=None)
    with contextlib.closing(env.start("0")) as game:
        assert json.loads(game.step('{"guess": 1}').observation) == {"hint": "Higher."}
        assert env.is_rejection(game.step("1").observation)


@pytest.mark.parametrize("field", FIELDS)
def test_a_wrong_field_is_named(url, field):
    env = make_env("openenv", url=url, **FIELDS | {field: "text"})
    with pytest.raises(UserError, match=field), contextlib.closing(env.start("0")) as game:
        game.step("1")


def test_a_game_tells_of_truncation_in_a_field():
    with serving(games=1, cut=True) as url:
        env = make_env("openenv", url=url, **FIELDS)
        with contextlib.closing(env.start("0")) as game:
            outcome = game.step("1")
    assert (outcome.done, outcome.truncated, outcome.success) == (True, True, False)


def test_a_full_server_says_what_to_raise():
    with serving(games=1) as url:
        env = make_env("openenv", url=url, **FIELDS)
        env.check("train")
        with contextlib.closing(env.start("0")), pytest.raises(UserError, match="max_concurrent"):
            env.start("1")


def test_another_kind_of_server_is_a_fault():
    with Server(lambda _: Response(status=404)) as server, pytest.raises(EnvFault, match="No Open"):
        make_env("openenv", url=server.url).check("train")
