import collections
import random

import numpy as np
import pytest

from comap_jax.data.packing import Packer
from comap_jax.data.trees import Example


def numbered_episodes(seed):
    """Each decision step has its own target token."""
    rng, episodes, count = random.Random(seed), [], 0
    for _ in range(30):
        history, steps = (1,), []
        for _ in range(rng.randint(0, 9)):
            count += 1
            steps.append([Example("a", history, (2,) * rng.randint(0, 9), (100 + count,))])
            history += (3,) * rng.randint(1, 4)
        episodes.append(steps)
    return episodes, count


@pytest.mark.parametrize("mode", ["exact", "filled"])
@pytest.mark.parametrize("seed", range(5))
def test_every_step_is_learned_once(mode, seed):
    episodes, count = numbered_episodes(seed)
    packer = Packer(2, 64, ("a", "unused"))
    updates = list(
        packer.exact(episodes, 16) if mode == "exact" else packer.filled(episodes, 16, 2)
    )
    batches = [batch for update in updates for batch in update.batches]
    targets = collections.Counter(int(t) for b in batches for t in b.targets[b.weights["a"] > 0])
    assert targets == dict.fromkeys(range(101, 101 + count), 1)
    assert sum(update.steps for update in updates) == pytest.approx(count)
    shares = [u.steps / count * b.weights["a"].sum() for u in updates for b in u.batches]
    assert sum(shares) == pytest.approx(1)
    assert {batch.student.tokens.shape for batch in batches} == {(2, 64)}
    assert not any(batch.weights["unused"].any() for batch in batches)


@pytest.mark.parametrize("seed", range(3))
def test_evening_out_rows_shortens_them_and_changes_no_update(seed):
    def taught(update):
        pairs = (zip(b.targets.flat, b.weights["a"].flat, strict=True) for b in update.batches)
        return {int(target): weight for each in pairs for target, weight in each if weight}

    episodes, _ = numbered_episodes(seed)
    alone, even = (list(Packer(rows, 256, ("a",), 8).exact(episodes, 8)) for rows in (1, 2))
    assert [taught(u) for u in even] == [pytest.approx(taught(u)) for u in alone]
    one, two = (sum(b.student.tokens.shape[1] for u in x for b in u.batches) for x in (alone, even))
    assert two < 0.7 * one


def test_a_batch_counts_decision_steps():
    episodes, count = numbered_episodes(0)
    updates = Packer(2, 64, ("a",)).exact(episodes, 16)
    sizes = [sum(np.count_nonzero(b.weights["a"]) for b in u.batches) for u in updates]
    assert sizes == [min(16, count - done) for done in range(0, count, 16)]


def test_a_token_counts_the_same_whatever_shares_its_update():
    a, b = [Example("a", (1,), (), (2,))], [Example("b", (1,), (), (3,))]
    updates = Packer(1, 8, ("a", "b")).exact([[a, a, a, b], [b, b, b, b]], 4)
    totals = [[float(u.batches[0].weights[term].sum()) for term in "ab"] for u in updates]
    np.testing.assert_allclose(totals, [[2, 0.4], [0, 1.6]], rtol=1e-6)


def test_filled_updates_do_not_depend_on_the_microbatch():
    episodes, _ = numbered_episodes(0)
    two, eight = ([u[1:] for u in Packer(n, 64, ("a",)).filled(episodes, 16, 2)] for n in (2, 8))
    assert two == eight


def test_a_stop_token_is_learned_even_if_it_is_the_padding_id():
    (update,) = Packer(1, 8, ("a",)).exact([[[Example("a", (5,), (), (6, 0))]]], 1)
    assert update.batches[0].weights["a"].tolist() == [[0.5, 0.5, 0, 0, 0, 0, 0, 0]]


def test_signed_values_follow_their_targets_and_leave_the_weights_alone():
    terms_and_values = ("a", -3.0), ("b", 0.5), ("a", 3.0)
    steps = [
        [Example(t, (1,), (), (4 + i,) * 2, value=v)] for i, (t, v) in enumerate(terms_and_values)
    ]
    (update,) = Packer(1, 8, ("a", "b")).exact([steps], 3)
    (batch,) = update.batches
    assert dict(zip(batch.targets[0], batch.values[0], strict=True)) == {4: -3, 5: 0.5, 6: 3, 0: 0}
    assert batch.weights["a"].tolist() == [[0.25] * 4 + [0] * 4]
