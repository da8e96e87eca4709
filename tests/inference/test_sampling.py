import numpy as np
import pytest
import scipy.special
import torch
import transformers

from comap_jax.inference.sampling import nucleus, sample


@pytest.mark.parametrize("top_p", [0.01, 0.5, 0.9, 1.0])
def test_nucleus_keeps_the_tokens_that_transformers_keeps(top_p):
    logits = 2 * np.random.default_rng(0).normal(size=(64, 50)).astype("f4")
    theirs = transformers.TopPLogitsWarper(top_p)(None, torch.tensor(logits)).isfinite().numpy()
    ours = nucleus(scipy.special.softmax(logits, -1), np.full(64, top_p, "f4")) > 0
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1.0, 1.0, [0.1, 0.6, 0.3]),
        (0.5, 1.0, [1 / 46, 36 / 46, 9 / 46]),
        (1.0, 0.8, [0, 2 / 3, 1 / 3]),
        (0.0, 1.0, [0, 1, 0]),
    ],
)
def test_evenly_spread_numbers_give_each_token_its_share(temperature, top_p, expected):
    rows = 1000
    logits = np.log(np.tile([0.1, 0.6, 0.3], (rows, 1)))
    drawn = sample(logits, np.arange(rows) / rows, np.full(rows, temperature), np.full(rows, top_p))
    np.testing.assert_allclose(np.bincount(drawn, minlength=3) / rows, expected, atol=2 / rows)
