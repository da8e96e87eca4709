"""A tiny random model, and plain references to hold the fast paths against."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from comap_jax.model import roles
from comap_jax.model.architecture import Architecture
from comap_jax.model.transformer import Transformer, head_logit, logits

ARCH = Architecture(
    vocab_size=40, width=16, mlp_width=24, layers=2, heads=4, kv_heads=2, head_width=8
)
MODEL = Transformer(ARCH, lora_scale=2.0)
PLAIN_LENGTH = 160


def causal(q, k, v, cache):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True), cache


@functools.cache
def _shapes():
    token = jnp.zeros((1, 1), int)
    return jax.eval_shape(lambda: MODEL.init(jax.random.key(0), token, token, causal))["params"]


def randomised(tree, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.5, x.shape), jnp.float32), tree)


def weights(seed, lora_rank=0):
    """Returns (frozen, role), with nothing left at zero."""
    frozen, role = roles.split(randomised(_shapes(), 99), lora_rank, seed)
    return frozen, randomised(role, seed)


def variables(seed):
    return weights(seed)[1]


@jax.jit
def read_padded(variables, tokens):
    """Logits and head logits of one sequence, with JAX's own attention and no cache."""
    hidden, _ = MODEL.apply(variables, tokens[None], jnp.arange(len(tokens))[None], causal)
    return logits(variables, hidden[0]), head_logit(variables, hidden[0])


def read(variables, tokens):
    padded = np.pad(np.array(tokens), (0, PLAIN_LENGTH - len(tokens)))
    return [np.asarray(x)[: len(tokens)] for x in read_padded(variables, padded)]


def greedy(variables, prompt, count):
    """Reads everything again for each token."""
    text = list(prompt)
    for _ in range(count):
        text.append(int(read(variables, text)[0][-1].argmax()))
    return tuple(text[len(prompt) :])


def tokens(rng, count):
    return tuple(rng.integers(0, ARCH.vocab_size, count).tolist())
