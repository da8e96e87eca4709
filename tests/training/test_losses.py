import numpy as np
import pytest
import scipy.spatial
import scipy.special
import scipy.stats

from comap_jax.training import losses

TEACHER, STUDENT = 3 * np.random.default_rng(0).normal(size=(2, 5, 11)).astype("f4")
T, S = scipy.special.softmax([TEACHER, STUDENT], axis=-1)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("forward_kl", scipy.stats.entropy(T, S, axis=-1)),
        ("reverse_kl", scipy.stats.entropy(S, T, axis=-1)),
        ("jensen_shannon", scipy.spatial.distance.jensenshannon(T, S, axis=-1) ** 2),
    ],
)
def test_divergences_match_scipy(kind, expected):
    np.testing.assert_allclose(losses.DIVERGENCES[kind](TEACHER, STUDENT), expected, rtol=1e-4)


def test_cross_entropy_by_hand():
    nll = losses.cross_entropy(np.log([[1.0, 3.0], [1.0, 3.0]]), np.array([0, 1]))
    np.testing.assert_allclose(nll, [np.log(4), np.log(4 / 3)], rtol=1e-6)
