"""Should this draft have been revised, and to what? Three sources of the answer."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from comap_jax.config import ablated, searches
from comap_jax.data.transcript import History, Utterance
from comap_jax.inference.requests import AskExpert, Generate, Program
from comap_jax.methods.comap import prompts
from comap_jax.methods.comap.agent import POLICY, Agent, Decision
from comap_jax.methods.comap.returns import try_out, value


class Situation(NamedTuple):
    """A decision that is about to be executed."""

    history: History
    decision: Decision
    draft_outcome: str
    """What the draft really leads to."""
    seen: Sequence[str]
    """The episode's observations so far."""
    steps_left: int


class Label(NamedTuple):
    revision: Utterance | None = None
    """What reflection should give in place of the draft. None keeps the draft."""
    imitate: Utterance | None = None
    """What the policy should have drafted, if that is known."""
    doubt: bool = False
    """The draft is bad, but nothing better was found: only the head can learn from that."""


Labeller = Callable[[Agent, Situation], Program[Label]]


def by_expert(agent: Agent, now: Situation) -> Program[Label]:
    """Revises when the expert's action has the higher return, so a harmless draft is kept."""
    return (yield from by_returns(agent, now, agent.transcript.say((yield AskExpert()))))


def by_returns(agent: Agent, now: Situation, expert: Utterance) -> Program[Label]:
    """The same, for an expert's action that is already known."""
    draft = now.decision.draft
    if expert.action == draft.action:
        return Label(imitate=expert)
    kept = yield from value(agent, now.history, draft, now.steps_left)
    revised = yield from value(agent, now.history, expert, now.steps_left)
    return Label(expert if revised > kept else None, imitate=expert)


def by_gate(agent: Agent, now: Situation) -> Program[Label]:
    """Takes the agent's own choice as right. Sound only in the episodes that then succeed."""
    yield from ()
    return Label(now.decision.revision, imitate=now.decision.chosen)


def by_hindsight(agent: Agent, now: Situation) -> Program[Label]:
    """Compares the real outcomes of the draft and of alternatives. No reward, no expert.

    It revises when the draft's outcome is fruitless and an alternative's is not. With
    `rounds.judge = "policy"`, the policy chooses between two outcomes that were both accepted.
    An agent that can search on by itself also learns to doubt a draft that has no known remedy.
    """
    rounds, (draft, imagined, reflection, _) = agent.config.rounds, now.decision
    rejects = functools.partial(agent.transcript.env.rejects, now.seen[-1])
    rejected = rejects(draft.action, now.draft_outcome)
    wasted = rejected or nothing_new(now.draft_outcome, now.seen)
    if (not wasted and rounds.judge == "rule") or ablated(agent.config.method, "no_reflection"):
        return Label()

    refined = reflection.refined if reflection else None
    if refined is None and imagined is not None:
        refined = (yield from agent.reflect(now.history, draft, imagined)).refined
    tried = {draft.action, ""}
    for attempt in range(1 + rounds.alternatives * wasted):
        other = (yield from agent.explorer.draft(now.history)) if attempt else refined
        if other is None or other.action in tried:
            continue
        tried.add(other.action)
        if rejects(other.action, outcome := (yield from try_out(other.action))):
            continue
        if rounds.judge == "policy" and not rejected:
            better = yield from _policy_prefers(agent, now, other, outcome)
        else:
            better = not nothing_new(outcome, now.seen)
        if better:
            return Label(other)
    return Label(doubt=wasted and searches(agent.config))


def nothing_new(observation: str, seen: Sequence[str]) -> bool:
    """Whether this was seen before, and nothing has been seen for the first time since.

    So going in circles is nothing new, but coming back with something picked up is.
    """
    if observation not in seen:
        return False
    after_last = len(seen) - seen[::-1].index(observation)
    return set(seen[after_last:]) <= set(seen[:after_last])


def _policy_prefers(agent: Agent, now: Situation, other: Utterance, outcome: str) -> Program[bool]:
    """Whether the policy, shown both real outcomes, finds "yes" likelier than "no"."""
    chat, observe = agent.transcript.chat, agent.transcript.observe
    question = now.history.tokens + prompts.judge(
        chat, now.decision.draft.tokens, observe(now.draft_outcome), other.tokens, observe(outcome)
    )
    scores = []
    for answer in map(chat.encode, prompts.ANSWERS):
        reply = yield Generate(POLICY, question, len(answer), forced=answer)
        scores.append(sum(reply.log_probs))
    return scores[0] > scores[1]


LABELLERS: dict[str, Labeller] = {
    "hindsight": by_hindsight,
    "success": by_gate,
    "expert": by_expert,
}
