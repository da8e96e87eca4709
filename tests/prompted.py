"""Plays a prompting method through the real scheduler, with a function in place of the model."""

from typing import NamedTuple

from comap_jax.config import resolve
from comap_jax.data.plain_chat import PlainChat
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Generate, Reply
from comap_jax.methods import method_class
from comap_jax.core.harness import Harness
from comap_jax.core.harness import capacity
from tests import scripted

CHAT = PlainChat()


class Asked(NamedTuple):
    """A request, with the text of its turns. The system's is left out."""

    request: Generate
    turns: list[str]

    @property
    def last(self):
        return self.turns[-1]


class _Engine:
    has_full_batch = False

    def __init__(self, harness, costs):
        self.capacity, self.costs = capacity(harness.config), costs
        self.harness, self.busy = harness, []

    def submit(self, slot, request, seed):
        closed = request.prompt[:-1] + CHAT.to_agent
        asked = Asked(request, [message["content"] for message in CHAT.messages(closed)[1:]])
        self.harness.asked.append(asked)
        text, log_prob = a if isinstance(a := self.harness.answer(asked), tuple) else (a, 0.0)
        spelt = sum(map(CHAT.encode, text.split("|")), ())
        tokens = request.forced or spelt[: request.max_tokens]
        self.busy.append((slot, Reply(tokens, (log_prob,) * len(tokens), None, 0.0)))

    def advance(self):
        replies, self.busy = self.busy, []
        return replies


class _Harness(Harness):
    def widen_context(self, tokens):
        self.extra_context = tokens

    def _engines(self, state, slots=None):
        return lambda costs: _Engine(self, costs)


def method(name, answer, settings=None, env=None, demonstrations=()):
    """`answer(asked)` returns a reply's text, or that and the log-probability of each token.

    A `|` in it parts two tokens. The requests are kept in `harness.asked`.
    """
    usual = {"method.name": name, "prompting.examples": 0, "proplay.embedder": "words"}
    config = resolve(usual, settings or {})
    harness = _Harness(config, env or scripted.Corridors(), CHAT, None, {}, None, demonstrations)
    harness.answer, harness.asked = answer, []
    built = method_class(name)(harness)
    built.prompting({})
    return built


def evaluate(built, tasks=("tuning/0",)):
    """Returns the record, the episodes and the requests."""
    record, episodes = built.evaluate({}, "tuning", tasks)
    common = metrics.task_metrics(metrics.one_per_task(episodes, tasks), built.harness.env)
    return common | record, episodes, built.harness.asked


def in_turn(*replies):
    remaining = iter(replies)
    return lambda asked: next(remaining)


def actions(episode):
    return [step.action for step in episode.steps]
