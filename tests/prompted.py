"""Plays a prompting method through the real scheduler, with a function in place of the model."""

from typing import NamedTuple

from comap_jax.config import resolve
from comap_jax.data.plain_chat import PlainChat
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Generate, Reply
from tests import scripted

CHAT = PlainChat()
METHODS = "react", "reflexion", "proplay", "imagine_and_act", "rap", "itp_i"


class Asked(NamedTuple):
    """A request, with the text of its turns. The system's is left out."""

    request: Generate
    turns: list[str]

    @classmethod
    def of(cls, request):
        messages = CHAT.messages(request.prompt[:-1] + CHAT.to_agent)
        return cls(request, [message["content"] for message in messages[1:]])

    @property
    def last(self):
        return self.turns[-1]


def method(name, answer, settings=None, env=None, demonstrations=()):
    """`answer(asked)` returns a reply's text, or that and the log-probability of each token.

    A `|` in it parts two tokens.
    """

    def model(request):
        text, log_prob = a if isinstance(a := answer(Asked.of(request)), tuple) else (a, 0.0)
        tokens = request.forced or sum(map(CHAT.encode, text.split("|")), ())
        return Reply(tokens, (log_prob,) * len(tokens), None, 0.0)

    usual = {"method.name": name, "prompting.examples": 0, "proplay.embedder": "words"}
    config = resolve(usual, settings or {})
    built = scripted.method(config, scripted.Backend(CHAT, model), env, demonstrations)
    built.prompting({})
    return built


def evaluate(built, tasks=("tuning/0",)):
    """Returns the record, the episodes and the requests."""
    record, episodes = built.evaluate({}, "tuning", tasks)
    common = metrics.task_metrics(metrics.one_per_task(episodes, tasks), built.harness.env)
    return common | record, episodes, list(map(Asked.of, built.harness.backend.requests))


def in_turn(*replies):
    remaining = iter(replies)
    return lambda asked: next(remaining)


def actions(episode):
    return [step.action for step in episode.steps]
