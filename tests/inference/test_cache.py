import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from comap_jax.errors import UserError
from comap_jax.inference import cache, scheduler
from comap_jax.inference.cache import Placement, blocks, contiguous
from comap_jax.inference.engine import Engine
from comap_jax.model.kernels import gpu
from tests import tiny
from tests.inference.test_engine import GUESSING, ROLES, ask, episode, serve


@pytest.fixture
def without_cudnn(monkeypatch):
    """JAX's plain attention takes the same masks and lengths."""
    monkeypatch.setattr(gpu, "_fused", jax.nn.dot_product_attention)
    contiguous.check.cache_clear()


@pytest.mark.parametrize(
    ("kind", "cpu"), [(cache.Blocks, True), (cache.Blocks, False), (cache.Contiguous, False)]
)
def test_every_layout_reads_a_packed_prompt_across_rows_and_blocks(
    without_cudnn, monkeypatch, kind, cpu
):
    monkeypatch.setattr(blocks, "on_cpu", lambda: cpu)
    monkeypatch.setattr(cache, "_attend", jax.jit(functools.partial(cache._attend.__wrapped__)))
    q, k, v = (np.random.default_rng(n).normal(size=(1, 400, n, 8)).astype("f4") for n in (4, 2, 2))
    positions = np.full((4, 200), -1)
    positions[0, :170], positions[1, :130], positions[3, :50] = (
        range(170),
        range(170, 300),
        range(50),
    )
    at = Placement(jnp.array([2, 2, 0, 1]), jnp.array(positions)).pack(400)
    found, _ = cache.over_slots(at)(q, k, -v, cache.empty(tiny.MODEL, kind, 3, 1024)[0])
    for text in np.s_[:, :300], np.s_[:, 300:350]:
        expected, _ = tiny.causal(q[text], k[text], -v[text], None)
        np.testing.assert_allclose(found[text], expected, atol=1e-5)


def test_the_gpus_layout_gives_the_same_replies(without_cudnn, monkeypatch):
    rng = np.random.default_rng(0)
    scripts = [episode(rng) for _ in range(4)]
    opening = tiny.tokens(rng, 70)  # One slot copies it from another.
    scripts += [[scripts[0][0]._replace(prompt=(*opening, i))] for i in range(2)]
    expected = [[reply.tokens for reply in each] for each in serve(scripts, capacity=GUESSING)[0]]

    monkeypatch.setattr(cache, "layout", lambda *_: cache.Contiguous)
    engine = Engine(tiny.MODEL, ROLES, GUESSING, (-1,))
    played = sorted(scheduler.run(engine, [scheduler.Job(ask(*each), 0) for each in scripts]))
    assert [[reply.tokens for reply in each] for _, each in played] == expected


def test_a_kernel_that_ignores_its_mask_stops_the_run(without_cudnn, monkeypatch):
    def unmasked(*inputs, mask, **lengths):
        return jax.nn.dot_product_attention(*inputs, **lengths)

    monkeypatch.setattr(gpu, "_fused", unmasked)
    with pytest.raises(UserError, match=r"off by .* Set rollout.attention=blockwise"):
        contiguous.check(tiny.ARCH)


def test_cudnn_reads_the_cache_where_it_can():
    model = dataclasses.replace(tiny.MODEL, dtype="bfloat16")
    assert cache.layout(model, "gpu") is cache.Contiguous
    for plain in [
        (model, "gpu", "blockwise"),
        (model, "tpu"),
        (tiny.MODEL, "gpu"),
        (dataclasses.replace(model, scan=True), "gpu"),
    ]:
        assert cache.layout(*plain) is cache.Blocks


def test_cudnn_matches_plain_attention_on_hardware():
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    assert contiguous.check(dataclasses.replace(tiny.ARCH, heads=8, head_width=128)) < 0.01
