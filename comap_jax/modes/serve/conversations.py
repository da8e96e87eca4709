"""Plays an agent's episodes for callers who send a whole conversation with every request."""

import collections
import contextlib
import hashlib
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import msgspec

from comap_jax.core import Agent, Decision, History, Method, Outcome, Program, RoleParams, Step
from comap_jax.data.prompt_builder import PromptBuilder, Response, truncate_text
from comap_jax.inference.scheduler import Seeds
from comap_jax.inference.service import Service

_KEPT_STEPS = 1024


class Answer(NamedTuple):
    """An agent's step, whose observation is yet to come, and the tokens of its history."""

    step: Step
    history_tokens: int


class _Acted(NamedTuple):
    """An agent that has just acted. It is never changed: what goes on from here is a fork."""

    agent: Agent
    history: History
    decision: Decision
    requests: int


class Conversations:
    """A conversation is an observation, then actions and observations in turn.

    The agent is kept as it was at each recent step, under a digest of all that came before. So
    episodes may begin alike, branch or repeat a request. Steps that are not kept are taken again,
    since the messages hold neither an agent's thoughts nor what acting has changed in it.
    """

    def __init__(self, method: Method, params: RoleParams, resources: contextlib.ExitStack) -> None:
        h, self._method = method.harness, method
        engines = h.engines(method.acting(params), method.config.rollout.slots)
        new_engine = resources.enter_context(engines)
        self._service = Service(lambda: new_engine(h.costs))
        resources.callback(self._service.close)
        # Only the service's thread uses it.
        self._kept: collections.OrderedDict[tuple[bytes, int | None], _Acted] = (
            collections.OrderedDict()
        )

    def submit(self, texts: Sequence[str], seed: int, task: str | None = None) -> Future[Answer]:
        """With a `task`, the agent samples as it does in that task's evaluation."""
        seeds = Seeds(seed if task is None else self._method.harness.seed(task, 0))
        return self._service.submit([self._answer(texts, seeds)], seeds)[0]

    def _answer(self, texts: Sequence[str], seeds: Seeds) -> Program[Answer]:
        observations, actions, digests = texts[::2], texts[1::2], [b""]
        for observation, action in zip(observations, actions, strict=False):
            digests.append(_chained(digests[-1], observation, action))
        known, last = self._latest(digests, seeds.seed)
        seeds.requests = last.requests if last else 0
        for t in range(known, len(observations)):
            agent, history = yield from self._observed(last, observations[t])
            decision = yield from agent.act(history)
            taken = actions[t] if t < len(actions) else decision.chosen.action
            if taken.strip() != decision.chosen.action.strip():
                decision = Decision(_callers_own(agent.prompts, taken))
            last = _Acted(agent, history, decision, seeds.requests)
            self._keep(_chained(digests[t], observations[t], taken), seeds.seed, last)
        # A method's own `record` would take the step for finished.
        return Answer(Agent.record(agent, decision, _outcome("")), len(history.tokens))

    def _observed(self, last: _Acted | None, observation: str) -> Program[tuple[Agent, History]]:
        if last is None:
            agent = self._method.agent(observation)
            return agent, (yield from agent.start(observation))
        agent = last.agent.fork()
        agent.record(last.decision, _outcome(observation))
        return agent, agent.prompts.extend(last.history, last.decision.chosen.tokens, observation)

    def _latest(self, digests: Sequence[bytes], seed: int) -> tuple[int, _Acted | None]:
        """Some callers change the seed with each request. One who does not gets their own agent."""
        for t in range(len(digests) - 1, 0, -1):
            if found := self._kept.get((digests[t], seed)) or self._kept.get((digests[t], None)):
                return t, found
        return 0, None

    def _keep(self, digest: bytes, seed: int, acted: _Acted) -> None:
        for key in (digest, seed), (digest, None):
            self._kept[key] = acted
            self._kept.move_to_end(key)
        while len(self._kept) > 2 * _KEPT_STEPS:
            self._kept.popitem(last=False)


def _callers_own(prompts: PromptBuilder, action: str) -> Response:
    """A bare command is spelled as the policy would write it. A whole reply stays as it is."""
    limit = prompts.settings.max_action_tokens
    text = truncate_text(action, limit)
    said = prompts.parse(prompts.chat.encode(text)[:limit])
    is_bare = said.action == prompts.env.command(action)
    return said._replace(tokens=prompts.spell(text)[:limit]) if is_bare else said


def _chained(before: bytes, observation: str, action: str) -> bytes:
    return hashlib.sha256(msgspec.json.encode([before, observation, action.strip()])).digest()


def _outcome(observation: str) -> Outcome:
    return Outcome(observation, 0.0, False, False)
