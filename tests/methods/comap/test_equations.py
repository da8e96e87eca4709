"""The paper's equations, written out one sequence at a time, against the packed training step.

The plain side reads the prompts that the agent acted on. It shares no code with the losses.
"""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.special import expit, log_softmax, rel_entr

from comap_jax.config import resolve
from comap_jax.data.packing import Packer
from comap_jax.model import roles
from comap_jax.model.transformer import Transformer, head_logit, logits
from comap_jax.schema import FitConfig
from comap_jax.training import steps
from comap_jax.training.mesh import make_mesh
from comap_jax.training.trainer import Trainer
from tests import tiny
from tests.methods.comap.corridor import WON, one_round
from tests.scripted import chat

ALPHA, BETA, ETA, MU, LENGTH = 0.7, 0.3, 0.4, 0.9, 256
WEIGHTS = {"method.alpha": ALPHA, "method.beta": BETA, "method.eta": ETA, "method.mu": MU}


@functools.cache
def network():
    model = Transformer(dataclasses.replace(tiny.ARCH, vocab_size=max(chat().stop_ids) + 1))
    token = np.zeros((1, 1), int)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), token, token, tiny.causal))
    frozen, role = roles.split(tiny.randomised(shapes["params"], 0), 0, 0)

    @jax.jit
    def read(weights, row):
        hidden, _ = model.apply(frozen | weights, row[None], np.arange(LENGTH)[None], tiny.causal)
        return logits(frozen | weights, hidden[0]), head_logit(frozen | weights, hidden[0])

    return model, frozen, tiny.randomised(role, 1), tiny.randomised(role, 2), read


def outputs(weights, prompt, target=(0,)):
    """The distributions before the tokens of `target`, and the head before the first."""
    row = np.array([*prompt, *target, *[0] * LENGTH][:LENGTH])
    scores, heads = map(np.asarray, network()[-1](weights, row))
    return log_softmax(scores[len(prompt) - 1 :][: len(target)], -1), expit(heads[len(prompt) - 1])


def nll(weights, *pairs):
    """-log p(target | prompt), as a mean over all the targets' tokens."""
    return -np.mean(
        np.concatenate([outputs(weights, x, y)[0][np.arange(len(y)), y] for x, y in pairs])
    )


def bce(weights, prompt, y):
    p = outputs(weights, prompt)[1]
    return -np.log(p if y else 1 - p)


def action(text):
    return chat().encode(text) + chat().to_user[:1]


def state(text):
    return chat().encode(text) + chat().to_agent[:1]


def packed(fit):
    model, frozen, student, teacher, _ = network()
    (update,) = Packer(1, LENGTH, fit.loss.terms).exact(fit.data, 100)
    forward = steps.Forward(model, block=64, loss_chunk=64)
    shares = (
        steps.gradient(forward, fit.loss, frozen, student, teacher, batch, None)[1]["loss"]
        for batch in update.batches
    )
    return float(sum(shares))


def imitated(seen):
    return [(h.tokens, action("right")) for h, _, _ in seen.method.prompts.replay(WON)]


def test_equations_4_and_5_the_warm_start():
    seen = one_round(**{"warm_start.joint": False, "warm_start.rollouts": 1})
    backend, student = seen.method.harness.backend, network()[2]
    seen.method.warm_start({"policy": [], "world_model": []})
    policy, world = backend.fits[-2:]
    assert packed(policy) == pytest.approx(nll(student, *imitated(seen)), rel=1e-4)

    shown = zip(imitated(seen), WON.steps, strict=True)
    transitions = [(s + a[:-1] + chat().to_user, state(step.observation)) for (s, a), step in shown]
    own = seen.requests["imagine"].prompt, state("cell 0")
    assert packed(world) == pytest.approx(nll(student, own, *transitions), rel=1e-4)


def test_equations_6_and_7_the_world_models_loss():
    seen, (_, _, student, teacher, _) = one_round(**WEIGHTS), network()
    plain, hinted, y = (
        seen.requests["sample"].prompt,
        seen.requests["teach"].prompt,
        state("a sample"),
    )
    kl = rel_entr(np.exp(outputs(teacher, hinted, y)[0]), np.exp(outputs(student, plain, y)[0]))
    expected = nll(student, (plain, state("cell 0"))) + ETA * kl.sum(-1).mean()
    assert packed(seen.fits["world_model"]) == pytest.approx(expected, rel=1e-4)


def test_the_teacher_is_a_moving_average():
    fit, (model, frozen, student, teacher, _) = one_round(**WEIGHTS).fits["world_model"], network()
    sizes = {"prompt.context_length": LENGTH, "train": {"row_length": LENGTH, "block": 64}}
    trainer = Trainer(model, frozen, make_mesh(jax.devices()[:1]), resolve(sizes))
    once = FitConfig(epochs=1, batch_size=100, learning_rate=0.01)
    new, followed = trainer.fit(student, fit.data, fit.loss, once, 0, print, teacher, fit.decay)
    for old, phi, found in zip(*map(jax.tree.leaves, (teacher, new, followed)), strict=True):
        np.testing.assert_allclose(found, MU * old + (1 - MU) * phi, atol=1e-6)


@pytest.mark.parametrize(("p", "target", "y"), [(0.1, "wait", 0), (0.9, "right", 1)])
def test_equation_8_the_policys_loss(p, target, y):
    seen, policy = one_round(p=p, **WEIGHTS), network()[2]
    online, reflector = seen.requests["reflect"].prompt, seen.method.agent("").reflector
    first = imitated(seen)[0][0] + reflector.branch(*map(chat().encode, ("left", "a wall")))
    expected = (
        nll(policy, *imitated(seen))
        + (nll(policy, (first, action("right"))) + bce(policy, first, 1))
        + ALPHA * nll(policy, (online, action(target)))
        + BETA * bce(policy, online, y)
    )
    assert packed(seen.fits["policy"]) == pytest.approx(expected, rel=1e-4)
