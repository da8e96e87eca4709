"""The trained methods on corridors, with a function in place of the model."""

import functools

from comap_jax import methods
from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.core import run_episode
from comap_jax.data.chat import Chat
from comap_jax.inference import scheduler
from comap_jax.inference.requests import Costs, Reply
from comap_jax.model import scratch
from tests import scripted
from tests.scripted import Corridors

WON = scripted.walk(["right"] * 3)
WITH_PHRASES = "wkm", "itp_r", "task_proposer"
PHRASES = tuple(phrase for name in WITH_PHRASES for phrase in methods.load(name).phrases)


@functools.cache
def chat():
    phrases = [*scripted.both_prompts(Corridors()), *PHRASES]
    return Chat(scratch.build_tokenizer(["right", "left", "wait", "walk on", "cell"], phrases))


def says(text, log_prob=0.0, head=0.5):
    """`log_prob` is that of the whole text."""
    tokens = chat().encode(text)
    return Reply(tokens, tuple(log_prob / len(tokens) for _ in tokens), None, head)


def method(name, model=None, demonstrations=(WON,), env=None, **overrides):
    """`model(role, prompt as text, request)` gives each reply."""
    config = resolve(smoke.get_config(), {"method.name": name, **overrides})
    backend = scripted.Backend(chat(), lambda r: model(r.role, chat().decode(r.prompt), r))
    return scripted.method(config, backend, env, demonstrations)


def run(method, program):
    """Runs one program on a new corridor, as under evaluation."""
    job = scheduler.Job(program, 0, method.harness.env.start("train/0"))
    with method.harness.engines({}) as new_engine:
        ((_, result),) = scheduler.run(new_engine(Costs()), [job])
    return result


def play(method, observation="cell 0"):
    """One episode of the method's agent in a new corridor, which seems to begin so."""
    agent, limit = method.agent(observation), method.harness.max_steps
    return run(method, run_episode(agent, "train/0", observation, limit))


def taught(data):
    """Each example's term, all that it reads, and its target, as text."""
    examples = [example for episode in data for step in episode for example in step]
    return [
        (e.term, chat().decode(e.history + e.prompt), chat().decode(e.target)) for e in examples
    ]
