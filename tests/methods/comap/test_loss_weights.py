"""COMAP's losses weigh their terms as those do that the trainer's tests hold against plain rows."""

import jax
import pytest

from comap_jax.data.packing import Packer
from comap_jax.methods.comap.losses import PolicyLoss, WorldModelLoss
from tests.training import test_trainer as plain


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (PolicyLoss(alpha=0.7, beta=0.3), plain.POLICY),
        (WorldModelLoss(hint_weight=0.2, eta=0.5, divergence="forward_kl"), plain.WORLD_MODEL),
    ],
)
def test_each_term_has_its_weight(loss, expected):
    batch = next(Packer(1, 64, loss.terms).exact(plain.episodes(expected), 100)).batches[0]

    @jax.jit
    def both(batch):
        outputs = plain.FORWARD(batch, plain.FROZEN | plain.STUDENT, plain.FROZEN | plain.TEACHER)
        return loss(outputs), expected(outputs)

    (found, terms), (total, expected_terms) = jax.tree.map(float, both(batch))
    assert found == pytest.approx(total) and terms == pytest.approx(expected_terms)
    assert all(terms.values())
