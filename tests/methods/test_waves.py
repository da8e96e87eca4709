import gzip

import msgspec
import pytest

from comap_jax.errors import UserError
from comap_jax.inference.requests import Costs
from comap_jax.methods import waves


def play(folder, size, fail_at=None):
    """Ten episodes, whose result is their square. Returns those, and the waves that were played."""
    played = []

    def wave(indices):
        if fail_at in indices:
            raise RuntimeError
        played.append(list(indices))
        return waves.Wave({i: i * i for i in indices}, Costs(env_steps=len(indices)), 0.0)

    found = waves.play_the_rest(waves.read(folder, int), 10, size, wave, folder, int)
    return sorted(result for each in found for result in each.results.values()), played


@pytest.mark.parametrize(
    ("size", "rest"), [(4, [[4, 5, 6, 7], [8, 9]]), (3, [[4, 5], [6, 7, 8], [9]])]
)
def test_only_unfinished_waves_are_played_again(tmp_path, size, rest):
    with pytest.raises(RuntimeError):
        play(tmp_path, 4, fail_at=6)
    assert play(tmp_path, size) == ([i * i for i in range(10)], rest)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"cut short")[:-4], "0.msgpack.gz is damaged"),
        (gzip.compress(msgspec.msgpack.encode(waves.Wave({}, Costs(), 0.0, 2))), "version 2"),
    ],
    ids=["cut", "newer"],
)
def test_an_unreadable_wave_is_named(tmp_path, data, cause):
    (tmp_path / "0.msgpack.gz").write_bytes(data)
    with pytest.raises(UserError, match=cause):
        play(tmp_path, 4)
