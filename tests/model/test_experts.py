import jax
import numpy as np
import pytest

from comap_jax.model.experts import Mlps, in_tiles, through_all

WIDTH, FEATURES = 16, 24


def mlps(experts, rng):
    shapes = (WIDTH, FEATURES), (WIDTH, FEATURES), (FEATURES, WIDTH)
    return Mlps(*(rng.normal(0, 0.3, (experts, *shape)).astype(np.float32) for shape in shapes))


@pytest.mark.parametrize("function", [in_tiles, through_all])
@pytest.mark.parametrize(("tokens", "active", "experts"), [(1, 2, 8), (37, 3, 5), (64, 1, 16)])
def test_no_token_is_dropped_however_uneven_the_loads(function, tokens, active, experts):
    rng, compiled = np.random.default_rng(0), jax.jit(function)
    weights, x = mlps(experts, rng), rng.normal(size=(tokens, WIDTH)).astype(np.float32)
    for bias in [0, 100, *rng.uniform(0, 3, 20)]:
        scores = rng.normal(size=(tokens, experts)) + bias * rng.normal(size=experts)
        chosen = np.argsort(scores)[:, :active]
        gate, up = (np.einsum("ti,taio->tao", x, w[chosen]) for w in weights[:2])
        expected = np.einsum("tai,taio->tao", gate / (1 + np.exp(-gate)) * up, weights.down[chosen])
        np.testing.assert_allclose(compiled(weights, x, chosen), expected, atol=1e-4)


@pytest.mark.parametrize("tokens", [1, 16, 1024])
@pytest.mark.parametrize("experts", [8, 128])
def test_a_token_costs_at_most_twice_its_active_experts(tokens, experts):
    x, chosen = np.zeros((tokens, 2048), np.float32), np.zeros((tokens, 4), int)
    matrices = [jax.ShapeDtypeStruct((experts, 2048, 2048), np.float32)] * 3
    flops = jax.jit(in_tiles).lower(Mlps(*matrices), x, chosen).cost_analysis()["flops"]
    assert 1 <= flops / (2 * 3 * 2048**2 * chosen.size) <= 2
