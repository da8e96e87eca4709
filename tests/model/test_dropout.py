import jax
import numpy as np
import scipy.stats

from comap_jax.model.dropout import dropout

DROP = jax.jit(dropout, static_argnums=2)
ONES = np.ones((4, 256, 512), np.float32)


def test_it_drops_at_its_rate_and_keeps_the_mean():
    for rate in 0.05, 0.5:
        y = np.asarray(DROP(ONES, jax.random.key(0), rate))
        np.testing.assert_allclose(np.unique(y), [0, 1 / (1 - rate)])
        assert scipy.stats.binomtest(int((y == 0).sum()), y.size, rate).pvalue > 1e-3


def test_no_row_token_feature_or_key_foretells_another():
    mask, other = (np.asarray(DROP(ONES, jax.random.key(seed), 0.5)) - 1 for seed in (1, 2))
    spectrum = np.fft.fftn(mask)
    for second, first_lag in (mask, 1), (other, 0):
        by_lag = np.fft.ifftn(spectrum * np.fft.fftn(second).conj()).real.ravel()[first_lag:]
        assert np.abs(by_lag).max() < 6 * mask.size**0.5
