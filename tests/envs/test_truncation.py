"""A game that a limit cuts short is told from one that has ended."""

import gymnasium
import pytest

from comap_jax.envs import Outcome, make_env
from comap_jax.envs.custom import checks
from comap_jax.errors import UserError


class Cliff(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return "edge", {}

    def step(self, action):
        return "edge", 0.0, action == "jump", False, {}


def cliff():
    return gymnasium.wrappers.TimeLimit(Cliff(), 2)


@pytest.mark.parametrize(("last", "truncated"), [("wait", True), ("jump", False)])
def test_gymnasiums_time_limit_truncates_unless_the_game_ends_at_it(last, truncated):
    game = make_env("gym", game=f"{__name__}:cliff").start("0")
    assert game.step("wait") == Outcome("edge", 0.0, False, False)
    assert game.fork().step(last) == game.step(last) == Outcome("edge", 0.0, True, False, truncated)


def test_gem_sets_both_flags_at_its_limit():
    pytest.importorskip("gem")
    env = make_env("gym", game="gem:game:GuessTheNumber-v0-easy", arguments={"max_turns": 2})
    game = env.start("0")
    outcomes = [game.step(env.command(guess)) for guess in "12"]
    assert [(o.done, o.truncated) for o in outcomes] == [(False, False), (True, True)]
    fatal = env.start("0").step("no box")
    assert fatal.done and not fatal.truncated


def test_a_users_game_may_add_a_fifth_value():
    cut = Outcome("a", 0.0, True, False, True)
    assert checks.outcome("step", ("a", 0, False, False, True)) == cut == checks.outcome("", cut)
    assert not checks.outcome("step", ("a", 0, True, False)).truncated
    with pytest.raises(UserError, match="truncated must be True or False"):
        checks.outcome("step", ("a", 0, True, False, "yes"))
    with pytest.raises(UserError, match=r"must be \(observation, reward, done, success\)"):
        checks.outcome("step", ("a", 0, True, False, {}))
