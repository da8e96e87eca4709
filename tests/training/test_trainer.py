"""Packed trees against one plain row for each example."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from comap_jax.config import resolve
from comap_jax.core import NllLoss
from comap_jax.data.packing import Packer
from comap_jax.data.trees import Example
from comap_jax.errors import UserError
from comap_jax.model.kernels import gpu
from comap_jax.schema import FitConfig
from comap_jax.training import steps
from comap_jax.training.mesh import by_rows, make_mesh
from comap_jax.training.trainer import Trainer
from tests import tiny


@dataclasses.dataclass(frozen=True)
class WeightedLoss:
    """Two likelihoods, and either the head's loss or a divergence from the teacher."""

    terms: tuple[str, str, str]
    coefficients: tuple[float, float, float]

    def __call__(self, outputs):
        *likelihoods, last = self.terms
        value = (
            outputs.bce(last) if last == "refinement" else outputs.divergence(last, "forward_kl")
        )
        terms = outputs.nll(*likelihoods) | {last: value}
        return sum(c * terms[t] for t, c in zip(self.terms, self.coefficients, strict=True)), terms


POLICY = WeightedLoss(("imitation", "reflection", "refinement"), (1, 0.7, 0.3))
WORLD_MODEL = WeightedLoss(("state", "hint", "distillation"), (1, 0.2, 0.5))
ONE_UPDATE = FitConfig(epochs=1, batch_size=100, learning_rate=0.01)
FORWARD = steps.Forward(tiny.MODEL, block=16, loss_chunk=16)
FROZEN, STUDENT = tiny.weights(1, lora_rank=2)
_, TEACHER = tiny.weights(2, lora_rank=2)
CONFIG = resolve(
    {
        "prompt.context_length": 64,
        "train": {"row_length": 64, "block": 16, "loss_chunk": 16},
    }
)


def episodes(objective, seed=0):
    """Three episodes of uneven length, with every term at every step."""
    rng, result = np.random.default_rng(seed), []
    for length in (4, 1, 2):
        history, data = tiny.tokens(rng, 6), []
        for _ in range(length):
            group = []
            for term in objective.terms:
                prompt, target = (tiny.tokens(rng, rng.integers(1, 6)) for _ in range(2))
                target = (int(rng.integers(2)),) if term == "refinement" else target
                hinted = tiny.tokens(rng, 7) if term == "distillation" else None
                weights = rng.random(len(target)).tolist()
                group.append(Example(term, history, prompt, target, weights, hinted))
            data.append(group)
            history += group[0].prompt + group[0].target
        result.append(data)
    return result


def plain_terms(student, examples):
    """Each term's weighted mean, from one causal row for each example."""

    def read(weights, prompts):
        texts = [e.history + p + e.target[:-1] for e, p in zip(examples, prompts, strict=True)]
        rows = np.array([text + (0,) * (64 - len(text)) for text in texts])
        logits, heads = jax.vmap(tiny.read_padded, (None, 0))(FROZEN | weights, rows)
        at = [
            (i, len(texts[i]) - len(e.target) + j)
            for i, e in enumerate(examples)
            for j in range(len(e.target))
        ]
        return jax.nn.log_softmax(logits[*np.array(at).T]), heads[*np.array(at).T]

    log_s, heads = read(student, [e.prompt for e in examples])
    log_t, _ = read(TEACHER, [e.teacher_prompt or e.prompt for e in examples])
    term, target, weight = map(
        np.array,
        zip(
            *[(e.term, *x) for e in examples for x in zip(e.target, e.weights, strict=True)],
            strict=True,
        ),
    )
    each = {
        "refinement": jnp.logaddexp(0, jnp.where(target == 1, -heads, heads)),
        "distillation": (jnp.exp(log_t) * (log_t - log_s)).sum(-1),
    }
    nll = -log_s[np.arange(len(target)), target]
    return {t: jnp.average(each.get(t, nll), weights=weight * (term == t)) for t in set(term)}


@pytest.mark.parametrize("objective", [POLICY, WORLD_MODEL])
def test_trees_give_the_loss_and_gradient_of_plain_rows(objective):
    coefficients = dict(zip(objective.terms, objective.coefficients, strict=True))
    data = episodes(objective)
    examples = [e for episode in data for group in episode for e in group]

    def loss(student):
        return sum(coefficients[t] * x for t, x in plain_terms(student, examples).items())

    expected_loss, expected = jax.jit(jax.value_and_grad(loss))(STUDENT)
    remat = dataclasses.replace(FORWARD, model=tiny.MODEL.clone(remat=True, keep_products=True))
    # Short rows split trees over several uneven microbatches; long ones hold all, and padding.
    for read, rows, length, step in [(FORWARD, 1, 64, None), (remat, 2, 512, 16)]:
        (update,) = Packer(rows, length, objective.terms, step).exact(data, 100)
        assert (len(update.batches) > 1) == (length == 64)
        assert (update.batches[0].student.tokens.shape[1] < length) == bool(step)
        shares = [
            steps.gradient(read, objective, FROZEN, STUDENT, TEACHER, batch, np.uint32(0))
            for batch in update.batches
        ]
        gradient, terms = jax.tree.map(lambda *x: sum(x), *shares)
        assert float(terms["loss"]) == pytest.approx(float(expected_loss), rel=1e-5)
        chex.assert_trees_all_close(gradient, expected, atol=2e-5)


def test_the_student_sees_neither_the_hint_nor_later_turns():
    def first_steps_states(real, later):
        data = [
            [
                Example("distillation", (1, 2), (3,), (4, 5), teacher_prompt=(3, real)),
                Example("hint", (1, 2), (3, real), (real, 6)),
            ],
            [Example("state", (1, 2, 3, real, later), (7,), (8,))],
        ]
        (batch,) = next(Packer(1, 64, WORLD_MODEL.terms).exact([data], 2)).batches
        outputs = FORWARD(batch, FROZEN | STUDENT, FROZEN | TEACHER)
        at = batch.weights["distillation"] > 0
        return outputs.student[1][at], outputs.teacher[1][at]

    (student, teacher), (other, other_teacher) = first_steps_states(9, 10), first_steps_states(0, 1)
    np.testing.assert_allclose(student, other, atol=1e-6)
    assert np.abs(teacher - other_teacher).max() > 0.01


def fit(objective, devices=1, teacher=None, model=tiny.MODEL, student=STUDENT):
    trainer, rows = Trainer(model, FROZEN, make_mesh(jax.devices()[:devices]), CONFIG), []
    data, settings = episodes(objective), ONE_UPDATE
    return *trainer.fit(student, data, objective, settings, 0, rows.append, teacher, 0.9), rows


def test_a_mesh_of_two_gives_the_update_of_one():
    assert jax.device_count() >= 2
    (one, _, (row,)), (two, _, (other,)) = fit(POLICY, devices=1), fit(POLICY, devices=2)
    assert other == pytest.approx(row, rel=1e-4)
    chex.assert_trees_all_close(jax.device_get(one), jax.device_get(two), atol=1e-4)


def test_a_kernel_on_a_mesh_gives_the_gradient_of_plain_jax(monkeypatch):
    mesh = make_mesh(jax.devices()[:2])
    batch = next(Packer(2, 64, POLICY.terms).exact(episodes(POLICY), 100)).batches[0]
    batch = jax.device_put(batch, by_rows(mesh))
    monkeypatch.setattr(gpu, "_fused", jax.nn.dot_product_attention)  # It takes the same masks.
    with jax.set_mesh(mesh):
        found, expected = (
            steps.gradient(read, POLICY, FROZEN, STUDENT, None, batch, np.uint32(0))
            for read in (dataclasses.replace(FORWARD, attention=gpu.tree_attention), FORWARD)
        )
    chex.assert_trees_all_close(found, expected, atol=2e-5)


def test_a_kernel_is_refused_on_a_cpu():
    mesh, config = make_mesh(jax.devices("cpu")), resolve({"train.attention": "pallas"})
    with pytest.raises(UserError, match="needs a TPU or a GPU, not a cpu"):
        Trainer(tiny.MODEL, FROZEN, mesh, config)


def test_the_teacher_follows_each_update():
    student, teacher, _ = fit(WORLD_MODEL, teacher=TEACHER)
    expected = jax.tree.map(
        lambda t, s: 0.9 * np.asarray(t) + 0.1 * np.asarray(s), TEACHER, student
    )
    chex.assert_trees_all_close(teacher, expected, atol=1e-6)


def test_dropout_acts_in_training_and_not_in_measuring():
    noisy = tiny.MODEL.clone(lora_dropout=0.5)
    assert fit(POLICY, model=noisy)[2][0]["loss"] != pytest.approx(fit(POLICY)[2][0]["loss"])
    examples = [[group[0] for group in episode] for episode in episodes(POLICY)]
    expected = jax.jit(lambda s: plain_terms(s, [e for episode in examples for e in episode]))(
        STUDENT
    )["imitation"]
    measured = Trainer(noisy, FROZEN, make_mesh(), CONFIG).nll(STUDENT, examples)
    assert measured == pytest.approx(float(expected), rel=1e-5)


def test_a_loss_that_is_not_finite_stops_training():
    with pytest.raises(UserError, match="diverged"):
        fit(POLICY, student=jax.tree.map(lambda x: x * jnp.nan, STUDENT))


@pytest.mark.parametrize("batch_size", [1, 100])
def test_the_host_stays_one_microbatch_ahead_since_a_long_queue_deadlocks(batch_size, monkeypatch):
    gradient, marks, pending = steps.gradient, [], []

    @jax.jit
    def slowly(share):
        mark = jax.lax.fori_loop(0, 2_000_000, lambda _, x: jnp.sin(x), share[1]["loss"])
        return share, mark

    def spy(*arguments):
        pending.append(sum(not mark.is_ready() for mark in marks))
        share, mark = slowly(gradient(*arguments))
        marks.append(mark)
        return share

    monkeypatch.setattr(steps, "gradient", spy)
    monkeypatch.setattr("comap_jax.training.trainer._REPORTS", 1)
    settings = FitConfig(epochs=3, batch_size=batch_size)
    trainer = Trainer(tiny.MODEL, FROZEN, make_mesh(jax.devices()[:1]), CONFIG)
    trainer.fit(STUDENT, episodes(POLICY), POLICY, settings, 0, lambda row: None)
    assert len(pending) > 4
    assert max(pending) <= 1


def test_a_small_step_along_one_gradient_changes_another_loss_by_their_dot_product():
    trainer, loss = Trainer(tiny.MODEL, FROZEN, make_mesh(), CONFIG), NllLoss(("imitation",))
    task, held_out = (episodes(loss, seed) for seed in (1, 2))
    (g, tokens), (reference, _) = (trainer.gradient(STUDENT, x, loss) for x in (task, held_out))
    flat, size = [[e for step in episode for e in step] for episode in held_out], 1e-2

    def after(step):
        return trainer.nll(optax.tree.add_scale(STUDENT, step, g), flat)

    slope = (after(size) - after(-size)) / (2 * size)
    assert tokens > 0 and abs(slope) > 1e-3
    assert slope == pytest.approx(float(optax.tree.vdot(g, reference)), rel=0.02)
