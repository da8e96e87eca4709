import jax
import jax.numpy as jnp
import numpy as np
import pytest

from comap_jax.model.attention import tree_attention


def random_forest(rng, length):
    """Returns the ends of random trees, and who descends from whom, found by following parents."""
    ancestry, stack = np.eye(length, dtype=bool), []
    for token in range(length):
        if rng.random() < 0.2:
            del stack[rng.integers(len(stack) + 1) :]
        ancestry[token, stack] = True
        stack.append(token)
    return np.arange(length) + ancestry.sum(0), ancestry


@pytest.mark.parametrize("block", [8, 64])
@pytest.mark.parametrize("seed", range(4))
def test_value_and_gradient_match_plain_attention(block, seed):
    rng = np.random.default_rng(seed)
    ends, mask = map(np.stack, zip(*(random_forest(rng, 64) for _ in range(2)), strict=True))
    q, k, v, d_out = (rng.normal(size=(2, 64, heads, 8)).astype("f4") for heads in (6, 2, 2, 6))

    ours, our_vjp = jax.vjp(lambda *x: tree_attention(*x, ends, block), q, k, v)
    plain, vjp = jax.vjp(lambda *x: jax.nn.dot_product_attention(*x, mask=mask[:, None]), q, k, v)

    np.testing.assert_allclose(ours, plain, atol=1e-5)
    for got, expected in zip(our_vjp(d_out), vjp(d_out), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5)


def test_gradient_holds_no_square_of_scores():
    length = 4096
    x = jax.ShapeDtypeStruct((1, length, 1, 8), jnp.float32)
    ends = jnp.full((1, length), length)
    step = jax.jit(jax.grad(lambda *x: tree_attention(*x, ends, 128).sum(), (0, 1, 2)))
    temporaries = step.lower(x, x, x).compile().memory_analysis().temp_size_in_bytes
    assert temporaries < 4 * length**2 / 16
