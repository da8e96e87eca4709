import jax.numpy as jnp
import numpy as np
import pytest
import torch

from comap_jax.config import resolve
from comap_jax.training import steps
from comap_jax.training.ema import ema
from comap_jax.training.optimizers import make_optimizer, schedule


def settings(**values):
    return resolve({"optimizer": values}).optimizer


def test_adamw_with_clipping_matches_torch():
    rng = np.random.default_rng(0)
    start = rng.normal(size=(3, 4)).astype("f4")
    theirs = torch.nn.Parameter(torch.tensor(start))
    reference = torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.2)
    optimizer, ours = make_optimizer(settings(weight_decay=0.2)), {"kernel": jnp.array(start)}
    state = optimizer.init(ours)
    for scale in (0.01, 5.0, 1.0):
        gradient = scale * rng.normal(size=(3, 4)).astype("f4")
        ours, state, _ = steps.update(optimizer, ours, state, {"kernel": gradient}, 0.1)
        theirs.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([theirs], 1.0)
        reference.step()
    np.testing.assert_allclose(ours["kernel"], theirs.detach(), atol=1e-5)


def test_muon_evens_out_a_projection_and_leaves_the_embedding_to_adam():
    gradient = jnp.diag(jnp.array([0.3, 0.1, 0.03]))
    weights = {"kernel": jnp.zeros((3, 3)), "embedding": jnp.zeros((3, 3))}
    optimizer = make_optimizer(settings(name="muon", adam_ratio=0.25))
    updates, _ = optimizer.update(
        dict.fromkeys(weights, gradient), optimizer.init(weights), weights
    )
    np.testing.assert_allclose(updates["kernel"], -np.eye(3), atol=0.35)
    np.testing.assert_allclose(updates["embedding"], -0.25 * np.eye(3), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("cosine", [0.5, 1, 0.5, 0.146447, 0]), ("trapezoid", [0.5, 1, 1, 0.5, 0])],
)
def test_schedules(name, expected):
    shape = settings(schedule=name, warmup_ratio=0.2)
    assert [schedule(shape, t) for t in (0.1, 0.2, 0.6, 0.8, 1)] == pytest.approx(
        expected, abs=1e-6
    )


def test_the_teacher_moves_even_towards_a_bfloat16_student():
    teacher, student = jnp.ones((), jnp.bfloat16), jnp.full((), 1.125, jnp.bfloat16)
    for _ in range(500):
        teacher = ema(teacher, student, 0.99)
    assert float(teacher) == pytest.approx(1.125 - 0.125 * 0.99**500, abs=1e-5)
