"""An engine that gives programs a local model's answers, as a server does: without reasoning."""

from typing import Any

from comap_jax import replies
from comap_jax.data.chat import Chat
from comap_jax.inference.engine import Engine, _Job
from comap_jax.inference.requests import Generate, Reply


class AnsweringEngine(Engine):
    """Takes a chat format, and then the arguments of `Engine`."""

    def __init__(self, chat: Chat, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._chat = chat

    def _reply(self, job: _Job) -> Reply:
        return without_reasoning(self._chat, job.request, super()._reply(job))


def without_reasoning(chat: Chat, request: Generate, reply: Reply) -> Reply:
    """Drops the reasoning that begins an agent's turn, unless the reply is scored or reinforced."""
    is_agents_turn = request.prompt[-len(chat.to_agent) :] == chat.to_agent
    if request.forced or request.tempered or not is_agents_turn:
        return reply
    if not (start := replies.answer_start(chat.decode(reply.tokens))):
        return reply
    first = chat.locate(reply.tokens, start, start).start
    tokens, log_probs, others = (
        reply.tokens[first:],
        reply.log_probs[first:],
        reply.alternatives[first:],
    )
    return reply._replace(tokens=tokens, log_probs=log_probs, alternatives=others)
