import gzip

import msgspec
import pytest

from comap_jax.core import shards
from comap_jax.errors import UserError
from comap_jax.inference.requests import Costs


def play(folder, size, fail_at=None):
    """Returns the results of ten episodes, which are squares, and the shards that were played."""
    played = []

    def shard(indices):
        if fail_at in indices:
            raise RuntimeError
        played.append(list(indices))
        return shards.RolloutShard({i: i * i for i in indices}, Costs(env_steps=len(indices)), 0.0)

    found = shards.run_missing_shards(shards.read(folder, int), 10, size, shard, folder, int)
    return sorted(result for each in found for result in each.results.values()), played


@pytest.mark.parametrize(
    ("size", "rest"), [(4, [[4, 5, 6, 7], [8, 9]]), (3, [[4, 5], [6, 7, 8], [9]])]
)
def test_only_unfinished_shards_are_played_again(tmp_path, size, rest):
    with pytest.raises(RuntimeError):
        play(tmp_path, 4, fail_at=6)
    assert play(tmp_path, size) == ([i * i for i in range(10)], rest)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"cut short")[:-4], "0.msgpack.gz is damaged"),
        (
            gzip.compress(msgspec.msgpack.encode(shards.RolloutShard({}, Costs(), 0.0, 3))),
            "version 3",
        ),
    ],
    ids=["cut", "newer"],
)
def test_an_unreadable_shard_is_named(tmp_path, data, cause):
    (tmp_path / "0.msgpack.gz").write_bytes(data)
    with pytest.raises(UserError, match=cause):
        play(tmp_path, 4)


def test_a_shard_of_an_earlier_format_is_played_again(tmp_path):
    old = shards.RolloutShard({0: "of another type"}, Costs(), 0.0, format_version=1)
    (tmp_path / "0.msgpack.gz").write_bytes(gzip.compress(msgspec.msgpack.encode(old)))
    assert play(tmp_path, 10) == ([i * i for i in range(10)], [list(range(10))])
