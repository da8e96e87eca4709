import dataclasses
import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies

from comap_jax.errors import UserError
from comap_jax.model import attention, kernels
from comap_jax.model.kernels import gpu, tiles, tpu
from comap_jax.model.transformer import Transformer
from comap_jax.modes.plan.machines import WITHOUT_A_TPU
from tests import tiny

KERNELS = {"tpu": tpu.tree_attention, "gpu": gpu.tree_attention}
DTYPES = ["float32", "bfloat16"]
TOLERANCE = {"float32": 1e-5, "bfloat16": 2e-2}  # As a share of the largest expected number.
QWEN3_8B, SMOLLM2 = (32, 8, 128), (9, 3, 64)  # Query heads, key heads and head width.
BLOCK = 128
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}
NO_TPU = WITHOUT_A_TPU | {"JAX_OPTIMIZATION_LEVEL": "O0"}


def from_parents(rows):
    """Returns the ends and the mask of rows that give each token's parent, or -1 for a root."""
    mask = np.stack([np.eye(len(parents), dtype=bool) for parents in rows])
    for ancestry, parents in zip(mask, rows, strict=True):
        for token, parent in enumerate(parents):
            if parent >= 0:
                ancestry[token] |= ancestry[parent]
    return (np.arange(mask.shape[1]) + mask.sum(1)).astype(np.int32), mask


def random_parents(rng, length):
    """Random trees, then padding. Some have long branches and some short."""
    parents, stack = np.full(length, -1), []
    branching = rng.choice([0.005, 0.02, 0.2])
    for token in range(length - rng.integers(length // 3)):
        if rng.random() < branching:
            del stack[0 if rng.random() < 0.2 else rng.integers(len(stack) + 1) :]
        parents[token] = stack[-1] if stack else -1
        stack.append(token)
    return parents


def random_inputs(rng, rows, tokens, heads, dtype):
    """Returns q, k, v and the gradient of the output."""
    query_heads, kv_heads, width = heads
    counts = query_heads, kv_heads, kv_heads, query_heads
    return [rng.normal(size=(rows, tokens, n, width)).astype(jnp.dtype(dtype)) for n in counts]


def abstract_inputs(rows, tokens, heads, dtype, sharding=None):
    """Returns the shapes of q, k, v, the gradient of the output and the ends."""
    query_heads, kv_heads, width = heads
    shape = functools.partial(jax.ShapeDtypeStruct, sharding=sharding)
    q, k = (shape((rows, tokens, n, width), dtype) for n in (query_heads, kv_heads))
    return q, k, k, q, shape((rows, tokens), jnp.int32)


@functools.cache
def with_gradients(name, block, interpret=False):
    kernel = functools.partial(KERNELS[name], interpret=True) if interpret else KERNELS[name]

    def run(q, k, v, d_out, ends):
        out, vjp = jax.vjp(lambda *x: kernel(*x, ends, block), q, k, v)
        return out, *vjp(d_out)

    return jax.jit(run, compiler_options=QUICK_TO_COMPILE if interpret else None)


@jax.jit
def plain(q, k, v, d_out, mask):
    q, k, v, d_out = (x.astype(jnp.float32) for x in (q, k, v, d_out))
    with jax.default_matmul_precision("highest"):
        attend = functools.partial(jax.nn.dot_product_attention, mask=mask[:, None])
        out, vjp = jax.vjp(attend, q, k, v)
        return out, *vjp(d_out)


def assert_matches_plain(run, seed, tokens, heads, dtype):
    rng = np.random.default_rng(seed)
    ends, mask = from_parents([random_parents(rng, tokens) for _ in range(2)])
    inputs = random_inputs(rng, 2, tokens, heads, dtype)
    for got, expected in zip(run(*inputs, ends), plain(*inputs, mask), strict=True):
        assert got.dtype == dtype
        limit = TOLERANCE[dtype] * np.abs(expected).max()
        assert np.abs(np.asarray(got, np.float32) - np.asarray(expected)).max() < limit


@pytest.mark.parametrize(
    ("heads", "dtype", "block"),
    [((6, 2, 64), "float32", BLOCK), ((1, 1, 128), "bfloat16", 256)],
)
def test_value_and_gradient_match_plain_attention(heads, dtype, block):
    for seed in range(3):
        assert_matches_plain(with_gradients("tpu", block, True), seed, 4 * BLOCK, heads, dtype)


def test_the_needed_tiles_are_exactly_those_with_a_visible_score():
    rng = np.random.default_rng(0)
    ends, mask = from_parents([random_parents(rng, 256) for _ in range(16)])
    expected = mask.reshape(16, 32, 8, 32, 8).any((2, 4))
    np.testing.assert_array_equal(jax.jit(tiles.needed, static_argnums=1)(ends, 8), expected)


@pytest.mark.parametrize("poisoned", ["keys", "queries"])
def test_empty_blocks_are_skipped(poisoned):
    """A block that is only masked spreads NaN, because its weights of zero multiply it."""
    # Row 0: a tree fills block 0. The next has its trunk in block 1 and branches in 2 and 3.
    # Row 1 is causal, so it needs every block that row 0 skips.
    parents = np.tile(np.arange(4 * BLOCK) - 1, (2, 1))
    parents[0, BLOCK] = -1
    parents[0, 3 * BLOCK] = 2 * BLOCK - 1
    ends, mask = from_parents(parents)
    q, k, v, d_out = random_inputs(np.random.default_rng(0), 2, 4 * BLOCK, (6, 2, 64), "float32")
    expected = [np.array(x) for x in plain(q, k, v, d_out, mask)]

    bad = np.isin(np.arange(4 * BLOCK) // BLOCK, [0, 2])
    for x in (k, v) if poisoned == "keys" else (q, d_out):
        x[0, bad] = np.nan
    results = with_gradients("tpu", BLOCK, True)(q, k, v, d_out, ends)

    # The poisoned branch sees the trunk, so it spoils the gradients of the trunk's keys.
    trunk = np.arange(4 * BLOCK) // BLOCK == 1
    for got, clean, spoilt in zip(results, expected, [bad] * 2 + [bad | trunk] * 2, strict=True):
        clean[0, spoilt] = np.nan
        np.testing.assert_allclose(got, clean, atol=1e-4, equal_nan=True)


def test_a_new_tree_is_not_traced_again(monkeypatch):
    traces = []
    monkeypatch.setattr(tiles, "check", lambda *args: traces.append(args))
    # The block is cut into tiles, and the width is no power of two.
    rng, block = np.random.default_rng(0), 3 * BLOCK
    q, k, v, d_out = random_inputs(rng, 1, block, (1, 1, 24), "float32")
    attend = functools.partial(tpu.tree_attention, block=block, interpret=True)
    attend = jax.jit(attend, compiler_options=QUICK_TO_COMPILE)
    for _ in range(2):
        ends, mask = from_parents([random_parents(rng, block)])
        expected = plain(q, k, v, d_out, mask)[0]
        np.testing.assert_allclose(attend(q, k, v, ends), expected, atol=1e-5)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("tokens", "heads", "dtype", "block", "cause"),
    [
        (256, SMOLLM2, "float32", 64, "multiple of 128, not 64"),
        (256, (32, 1, 128), "float32", 128, "32 query heads of width 128"),
        (2**16, SMOLLM2, "float32", 128, "lists at most"),
        (256, SMOLLM2, "float16", 128, "not float16"),
        (256, (3, 2, 64), "float32", 128, "cannot share 2 key heads"),
        (256, SMOLLM2, "float32", 96, "does not divide"),
    ],
)
def test_a_shape_that_cannot_run_is_a_user_error(tokens, heads, dtype, block, cause):
    with pytest.raises(UserError, match=cause):
        with_gradients("tpu", block).trace(*abstract_inputs(1, tokens, heads, dtype))


@pytest.mark.parametrize(
    ("platform", "dtype", "width", "choice", "expected"),
    [
        ("gpu", "bfloat16", 128, "auto", gpu),
        ("gpu", "bfloat16", 128, "pallas", gpu),
        ("gpu", "bfloat16", 128, "blockwise", attention),
        ("gpu", "float32", 128, "auto", attention),
        ("gpu", "bfloat16", 256, "auto", attention),
        ("tpu", "bfloat16", 128, "auto", tpu),
        ("tpu", "float32", 16, "auto", attention),
        ("tpu", "float32", 16, "pallas", tpu),
        ("cpu", "bfloat16", 128, "auto", attention),
    ],
)
def test_an_accelerator_takes_a_kernel_where_one_fits(platform, dtype, width, choice, expected):
    model = Transformer(dataclasses.replace(tiny.ARCH, head_width=width), dtype)
    assert kernels.for_trees(model, platform, choice, BLOCK) is expected.tree_attention


def test_the_check_at_start_up_passes_a_sound_kernel_and_stops_any_other():
    def blind_to_trees(q, k, v, ends, block):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    def without_key_gradients(q, k, v, ends, block):
        return attention.tree_attention(q, jax.lax.stop_gradient(k), v, ends, block)

    assert kernels.check_trees(attention.tree_attention, tiny.ARCH, "bfloat16", 16) < 0.01
    for kernel in blind_to_trees, without_key_gradients, lambda q, *_: q * jnp.nan:
        with pytest.raises(UserError, match=r"is off by .* Set train\.attention=blockwise"):
            kernels.check_trees(kernel, tiny.ARCH, "bfloat16", 16)


@pytest.mark.parametrize(("heads", "dtype"), [(QWEN3_8B, "bfloat16"), (SMOLLM2, "float32")])
def test_lowers_without_a_tpu_and_holds_no_square(heads, dtype):
    export = jax.export.export(with_gradients("tpu", 256), platforms=["tpu"])
    device = jax.sharding.AbstractDevice(device_kind="TPU v5 lite", num_cores=1, platform="tpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device)):
        text = export(*abstract_inputs(2, 3072, heads, dtype)).mlir_module()
    for kernel in ("forward", "query", "key"):
        assert f"tree_attention_{kernel}_kernel" in text
    assert "3072x3072" not in text


def compile_for_tpu(topology):
    device = topologies.get_topology_desc(topology, "tpu").devices[0]
    sharding = jax.sharding.SingleDeviceSharding(device)
    for heads in (QWEN3_8B, SMOLLM2):
        for dtype in DTYPES:
            inputs = abstract_inputs(1, 4096, heads, dtype, sharding)
            compiled = with_gradients("tpu", 256).lower(*inputs).compile()
            assert compiled.as_text().count('"tpu_custom_call"') == 3


@pytest.mark.pod
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs libtpu: install jax[tpu]")
@pytest.mark.parametrize("topology", ["v5e:2x2", "v6e:2x2"])
def test_the_tpu_compiler_accepts_the_kernels(topology):
    if jax.default_backend() == "tpu":
        pytest.skip("this process holds libtpu, and the hardware tests compile the kernels")
    env = os.environ | NO_TPU | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, __file__, topology]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "dtype"), [("tpu", "float32"), ("tpu", "bfloat16"), ("gpu", "bfloat16")]
)
@pytest.mark.parametrize("heads", [QWEN3_8B, SMOLLM2])
def test_matches_plain_attention_on_hardware(name, heads, dtype):
    if jax.default_backend() != name:
        pytest.skip(f"needs a {name.upper()}")
    for seed in range(3):
        assert_matches_plain(with_gradients(name, 256), seed, 1536, heads, dtype)


if __name__ == "__main__":
    compile_for_tpu(sys.argv[1])
