import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from comap_jax.model import roles
from comap_jax.model.transformer import head_logit
from tests import tiny

TEXT = (3, 1, 4, 1, 5, 9, 2, 6)


def test_new_adapters_change_nothing_and_share_the_backbone():
    plain = tiny.variables(0)
    frozen, role = roles.split(plain["params"], lora_rank=2, seed=0)
    assert frozen["params"] is plain["params"]
    assert set(role["lora"]["layer_1"]) == {"q", "k", "v", "o", "gate", "up", "down"}
    np.testing.assert_allclose(
        tiny.read(frozen | role, TEXT)[0], tiny.read(plain, TEXT)[0], atol=1e-6
    )


def test_adapters_equal_their_product_added_to_each_matrix():
    frozen, role = tiny.weights(1, lora_rank=2)
    merged = copy.deepcopy(frozen["params"])
    for layer, projections in role["lora"].items():
        for name, adapter in projections.items():
            merged[layer][name]["kernel"] += 2.0 * adapter["a"] @ adapter["b"]
    expected = tiny.read({"params": merged, "head": role["head"]}, TEXT)[0]
    np.testing.assert_allclose(tiny.read(frozen | role, TEXT)[0], expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_laid_out_for_decoding_give_the_same_logits(monkeypatch, dtype):
    monkeypatch.setattr(roles, "_WORTH_TRANSPOSING", range(2**32))
    frozen, role = tiny.weights(1, lora_rank=2)
    variables = jax.tree.map(lambda x: x.astype(dtype), frozen) | role
    decoding = roles.for_decoding(variables, tiny.MODEL.lora_scale)
    assert "rows" in decoding["params"]["layer_0"]["down"]
    assert ("lora" in decoding) == (dtype == "bfloat16")
    np.testing.assert_allclose(
        tiny.read(decoding, TEXT)[0], tiny.read(variables, TEXT)[0], atol=1e-4
    )


def test_trained_weights_are_float32_over_a_bfloat16_backbone():
    params = jax.tree.map(lambda x: x.astype(jnp.bfloat16), tiny.variables(0)["params"])
    for rank in (0, 2):
        _, role = roles.split(params, rank, seed=0)
        assert {str(x.dtype) for x in jax.tree.leaves(role)} == {"float32"}


def test_head_is_linear_in_the_hidden_state():
    head = {"head": {"weight": jnp.array([0.5, -1.0]), "bias": jnp.array(0.25)}}
    assert jax.jit(head_logit)(head, jnp.array([[2.0, 3.0]], jnp.bfloat16)).tolist() == [-1.75]
