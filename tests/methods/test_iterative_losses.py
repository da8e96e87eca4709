"""GRPO's and DPO's losses, through the trainer, against one plain row for each example."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from comap_jax.config import resolve
from comap_jax.core import Example, FitConfig
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Generate
from comap_jax.methods.eto import DpoLoss
from comap_jax.methods.grpo import GrpoLoss
from comap_jax.training import steps
from comap_jax.training.mesh import make_mesh
from comap_jax.training.trainer import Trainer
from tests import tiny

pytestmark = pytest.mark.slow
FROZEN, POLICY = tiny.weights(1, lora_rank=2)
_, REFERENCE = tiny.weights(2, lora_rank=2)
CLIPPED = GrpoLoss(0.2, 0.28, 0.5)
CONFIG = resolve(
    {
        "prompt.context_length": 32,
        "train": {"row_length": 32, "block": 16, "loss_chunk": 16, "remat": False},
    }
)


@pytest.fixture
def learn(monkeypatch):
    """Returns the report and the gradient of a single update, by a model that has dropout."""
    gradients = []

    def update(optimizer, weights, state, gradient, rate):
        gradients.append(gradient)
        return weights, state, jnp.zeros(())

    def fit(data, objective, settings):
        trainer, rows = Trainer(tiny.MODEL.clone(lora_dropout=0.5), FROZEN, make_mesh(), CONFIG), []
        trainer.fit(POLICY, data, objective, settings, 0, rows.append, REFERENCE)
        ((row,), (gradient,)) = rows, gradients
        return row, jax.device_get(gradient)

    monkeypatch.setattr(steps, "update", update)
    return fit


def plain(weights, examples):
    """The log-probabilities of the whole vocabulary at each target, and those of the targets."""
    texts = [e.history + e.target[:-1] for e in examples]
    rows = np.array([text + (0,) * (32 - len(text)) for text in texts])
    logits, _ = jax.vmap(tiny.read_padded, (None, 0))(FROZEN | weights, rows)
    at = [
        (i, len(e.history) - 1 + j, y)
        for i, e in enumerate(examples)
        for j, y in enumerate(e.target)
    ]
    row, position, target = np.array(at).T
    log_probs = jax.nn.log_softmax(logits)
    return log_probs[row, position], log_probs[row, position, target]


def by_token(examples, values):
    return np.repeat(values, [len(e.target) for e in examples])


def episode(rng, term, value, length):
    history, examples = tiny.tokens(rng, 9), []
    for _ in range(length):
        examples.append(Example(term, history, (), tiny.tokens(rng, 3), None, (), value))
        history += examples[-1].target + tiny.tokens(rng, 3)
    return examples


def test_the_clipped_loss_and_its_gradient(learn):
    rng = np.random.default_rng(0)
    episodes = [episode(rng, "action", a, n) for a, n in ((1.5, 4), (-0.5, 3), (-1.0, 2))]
    examples = sum(episodes, [])  # noqa: RUF017
    ratios = np.tile([0.5, 1.25, 2.0], len(examples))
    old = np.asarray(jax.jit(lambda w: plain(w, examples)[1])(POLICY)) - np.log(ratios)
    tags = iter(old.reshape(-1, 3).tolist())
    data = [[[e._replace(tags=next(tags))] for e in each] for each in episodes]
    row, gradient = learn(data, CLIPPED, FitConfig(1, 100))

    # A good step's ratio stops counting above 1.28, and a bad step's below 0.8.
    good, bad = 0.5 + 1.25 + 1.28, 0.8 + 1.25 + 2
    assert row["surrogate"] == pytest.approx(-(4 * 1.5 * good - 3.5 * bad) / 27, abs=1e-4)
    assert row["clipped_share"] == pytest.approx(1 / 3)

    advantages = by_token(examples, [e.value for e in examples])
    free = np.where(advantages > 0, ratios < 1.28, ratios > 0.8)

    def loss(weights):
        (log_p, chosen), (log_q, _) = plain(weights, examples), plain(REFERENCE, examples)
        kl = jnp.mean(jnp.sum(jnp.exp(log_p) * (log_p - log_q), -1))
        return -jnp.mean(free * advantages * jnp.exp(chosen - old)) + 0.5 * kl, kl

    expected, kl = jax.jit(jax.grad(loss, has_aux=True))(POLICY)
    assert row["kl"] == pytest.approx(float(kl), rel=1e-4)
    chex.assert_trees_all_close(gradient, expected, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("tempered", [False, True])
def test_sampled_and_recomputed_log_probabilities_agree(learn, tempered):
    rng, stops = np.random.default_rng(1), range(0, 40, 5)
    engine = Engine(tiny.MODEL, {"policy": FROZEN | POLICY}, Capacity(1, 32, 1, 16), stops)

    def sample(history):
        reply = yield Generate("policy", history, 6, 0.9, tempered=tempered)
        target, tags = reply.tokens, reply.log_probs
        if reply.stop is not None:
            target, tags = (*target, reply.stop), (*tags, reply.stop_log_prob)
        return Example("action", history, (), target, None, (), 1.0, tags)

    jobs = [scheduler.Job(sample(tiny.tokens(rng, 9)), seed) for seed in range(16)]
    examples = [example for _, example in scheduler.run(engine, jobs)]
    assert {e.target[-1] in stops for e in examples} == {True, False}
    loss = GrpoLoss(0.2, 0.28, 0.5, temperature=0.9 if tempered else 1.0)
    row, _ = learn([[[e]] for e in examples], loss, FitConfig(1, 100))
    assert row["drift"] < 1e-4 and row["clipped_share"] == 0


def test_dpo_of_pairs_that_span_microbatches(learn):
    rng, beta, weights = np.random.default_rng(2), 0.1, np.array([1.0, 0.5, 1.0])
    pairs = [
        episode(rng, "preference", beta, n) + episode(rng, "preference", -beta, 4)
        for n in (1, 3, 4)
    ]
    shown = episode(rng, "imitation", 0.0, 2)
    data = [
        [e._replace(weights=[weight / (3 * len(pair))] * 3) for e in pair]
        for pair, weight in zip(pairs, weights, strict=True)
    ]
    data[0] += shown
    row, gradient = learn([[step] for step in data], DpoLoss(3, 0.3), FitConfig(1, 3))

    examples = [*sum(pairs, []), *shown]  # noqa: RUF017
    signs = np.sign(by_token(examples, [e.value for e in examples]))
    pair_of = np.repeat(range(4), [3 * len(each) for each in (*pairs, shown)])

    def loss(policy):
        (_, ours), (_, theirs) = plain(policy, examples), plain(REFERENCE, examples)
        margins = (pair_of == np.arange(3)[:, None]) @ (signs * (ours - theirs))
        dpo = jnp.log1p(jnp.exp(-beta * margins)) @ weights / weights.sum()
        return dpo - 0.3 * ours[pair_of == 3].mean()

    value, expected = jax.jit(jax.value_and_grad(loss))(POLICY)
    assert row["loss"] == pytest.approx(float(value), rel=1e-4)
    chex.assert_trees_all_close(gradient, expected, atol=2e-4, rtol=1e-3)
