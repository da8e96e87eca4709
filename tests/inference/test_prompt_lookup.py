import numpy as np
import pytest

from comap_jax.inference.prompt_lookup import guess


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ([1, 2, 3, 4, 5, 9, 1, 2], [3, 4, 5]),
        ([1, 2, 3, 4, 5, 7, 2, 6, 6, 6, 1, 2], [3, 4, 5]),  # The longer match, not the later.
        ([2, 3, 4, 5, 2, 6, 7, 8, 9, 2], [6, 7, 8]),  # Of equal matches, the later.
        ([5, 1, 2, 1, 2], [1, 2, 1]),  # A loop goes on.
    ],
)
def test_a_guess_continues_the_best_match(text, expected):
    stale = [1, 2, 30, 31, 32]  # What lies past the end of the text is never used.
    assert guess(np.array([text + stale]), np.array([len(text) - 1]), 3).tolist() == [expected]
