"""The trained baselines on corridors, with a function in place of the model."""

import functools
import types

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.prompt_builder import stock_phrases
from comap_jax.inference import scheduler
from comap_jax.inference.requests import Costs, Reply
from comap_jax.methods import method_class
from comap_jax.core.harness import Harness
from comap_jax.model import scratch
from tests.scripted import Corridors

WON = Episode("train/0", True, 1.0, "cell 0", tuple(Step("right", f"cell {i}") for i in (1, 2, 3)))


@functools.cache
def chat():
    phrases = [*stock_phrases(Corridors(), False), *stock_phrases(Corridors(), True)]
    phrases += [*method_class("wkm").phrases, *method_class("itp_r").phrases]
    return Chat(scratch.build_tokenizer(["right", "left", "wait", "walk on", "cell"], phrases))


def says(text, log_prob=0.0, head=0.5):
    """`log_prob` is that of the whole text."""
    tokens = chat().encode(text)
    return Reply(tokens, tuple(log_prob / len(tokens) for _ in tokens), None, head)


class _Engine:
    """Answers each request at once, and holds it to the limits that a real engine has."""

    busy, capacity = property(lambda self: bool(self.queue)), types.SimpleNamespace(slots=1)

    def __init__(self, model, length, costs):
        self.model, self.length, self.costs, self.queue = model, length, costs, []

    def submit(self, slot, request, seed):
        assert 1 <= request.max_tokens <= self.length - len(request.prompt)
        reply = self.model(request.role, chat().decode(request.prompt), request)
        self.queue.append((slot, reply._replace(tokens=reply.tokens[: request.max_tokens])))

    def advance(self):
        return [self.queue.pop()]


class Recording(Harness):
    """Weights are the list of phases that have made them, and `fits` keeps what each was given."""

    def fit(self, phase, weights, lessons, objective, settings):
        self.frozen["fits"].append(
            types.SimpleNamespace(start=weights, lessons=lessons, loss=objective, settings=settings)
        )
        return [*weights, phase], None

    def _engines(self, state, slots=None):
        self.frozen["players"].append(state)
        return functools.partial(_Engine, self.model, self.config.prompt.context_length)

    fits = property(lambda self: self.frozen["fits"])
    players = property(lambda self: self.frozen["players"])


def method(name, model=None, demonstrations=(WON,), env=None, **overrides):
    """`model(role, prompt as text, request)` gives each reply."""
    config = resolve(smoke.get_config(), {"method.name": name, **overrides})
    kept = {"fits": [], "players": []}
    harness = Recording(config, env or Corridors(), chat(), model, kept, None, demonstrations)
    return method_class(name)(harness)


def run(method, program):
    """Runs one program on a new corridor, as under evaluation."""
    h = method.harness
    job = scheduler.Job(program, 0, h.env.start("train/0"))
    ((_, result),) = scheduler.run(h._engines({})(Costs()), [job])
    return result


def taught(lessons):
    """Each example's term, all that it reads, and its target, as text."""
    examples = [example for episode in lessons for lesson in episode for example in lesson]
    return [
        (e.term, chat().decode(e.history + e.prompt), chat().decode(e.target)) for e in examples
    ]
