import random

import pytest

from comap_jax.data.trees import Example, grow, lay_out


def test_a_small_tree_by_hand():
    layout = lay_out([(1, 2, 5), (1, 2, 3, 4), (1, 2)], targets=[1, 2, 1])
    assert layout.tokens == [1, 2, 3, 4, 5]
    assert layout.positions == [0, 1, 2, 3, 2]
    assert layout.ends == [5, 5, 4, 4, 5]
    assert layout.sources == [[4], [2, 3], [1]]


@pytest.mark.parametrize("seed", range(20))
def test_each_token_sees_exactly_its_own_path(seed):
    rng = random.Random(seed)
    paths = [tuple(rng.choices(range(3), k=rng.randint(1, 8))) for _ in range(12)]
    layout = lay_out(paths, [len(path) for path in paths])
    assert len(layout.tokens) == len({p[: i + 1] for p in paths for i in range(len(p))})
    for path, sources in zip(paths, layout.sources, strict=True):
        for depth, q in enumerate(sources):
            seen = tuple(t for k, t in enumerate(layout.tokens) if k <= q < layout.ends[k])
            assert (seen, layout.positions[q]) == (path[: depth + 1], depth)


def test_a_large_tree_repeats_its_trunk_and_loses_no_branch():
    examples = [Example("a", (0,) * 10, (i,) * 4, (7, 8)) for i in range(1, 9)]
    trees = grow(examples, row_length=24)
    assert [e for tree in trees for e in tree.examples] == examples
    assert [tree.size for tree in trees] == [20] * 4


def test_an_example_longer_than_a_row_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        grow([Example("a", (0,) * 30, (), (1,))], row_length=24)
