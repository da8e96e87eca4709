"""The official engine. `benchmarks/alfworld_parity.py` is the full comparison."""

import importlib.util
import sys

import pytest

from comap_jax.envs import make_env
from comap_jax.errors import UserError

needs_package = pytest.mark.skipif(
    not importlib.util.find_spec("alfworld"), reason='needs pip install -e ".[alfworld]"'
)


def test_a_missing_package_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "alfworld", None)
    with pytest.raises(UserError, match=r'pip install -e "\.\[alfworld\]"'):
        make_env("alfworld", data_dir=tmp_path, engine="official")


@needs_package
def test_forks_and_the_expert_match_the_fast_engine(copy_game, small_game, tmp_path, wander, solve):
    path = copy_game()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    arguments = sys.argv[:]

    def play(engine):
        game = make_env("alfworld", data_dir=tmp_path, engine=engine).start(small_game)
        record = [game.observation, wander(game, 4)]
        fork = game.fork()
        return [*record, wander(game, 3, seed=1), fork.admissible_actions(), solve(fork)]

    official = play("official")
    assert official == play("fast")
    assert official[-1]
    assert sys.argv == arguments
