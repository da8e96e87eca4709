"""Past the paper: look ahead only when in doubt, and then at several actions and steps."""

import dataclasses
import math
from collections.abc import Iterable

from comap_jax.config import searches
from comap_jax.data.transcript import History, Utterance
from comap_jax.inference.requests import Program
from comap_jax.methods.acting import Sample
from comap_jax.methods.comap.agent import Agent, Decision, Reflection
from comap_jax.methods.comap.gates import thresholds

_HEAD_ONLY = 1.0  # No `p` is above this, so reflection decodes nothing.


@dataclasses.dataclass(frozen=True)
class Searcher(Agent):
    """With the defaults of the config's `lookahead` section, it is the paper's agent.

    Every imagined path extends the history's tokens, so the engine computes the trunk once.
    """

    selective: bool = True
    """Off in training, where every step has something to teach."""

    def decide(self, history: History) -> Program[Decision]:
        draft = yield from self.sample(history.tokens)
        if self.selective and self.is_sure(history, draft):
            return Decision(draft.said)
        decision = yield from self.reconsider(history, draft.said)
        if not (decision.reflection and searches(self.config)):
            return decision
        return (yield from self.search(history, decision, decision.reflection))

    def is_sure(self, history: History, draft: Sample) -> bool:
        """A likely draft is trusted, unless it was said before: a policy in a loop is confident."""
        sure = self.config.lookahead.sure
        if sure is None or math.exp(draft.log_prob) < sure:
            return False
        reply = draft.said.tokens + self.transcript.chat.to_user
        return all(history.tokens[turn : turn + len(reply)] != reply for turn in history.turns)

    def search(
        self, history: History, decision: Decision, reflection: Reflection
    ) -> Program[Decision]:
        """Replaces a doubted draft only by an action whose own future passes the gate."""
        tau_p, _ = thresholds(self.config.method)
        if reflection.p <= tau_p:
            return decision
        refined = decision.revision
        if refined and (yield from self.promise(history, refined, depth=1)):
            return decision

        tried = [action for action in (decision.draft, refined) if action]
        others = yield from other_actions(self, history, tried, self.config.lookahead.candidates)
        best, best_score = decision._replace(revision=None), 0.0
        for other in sorted(others, key=lambda other: -other.log_prob):
            if (likelihood := math.exp(other.log_prob)) <= best_score:
                break
            promise = yield from self.promise(history, other.said, self.config.lookahead.depth)
            if likelihood * promise > best_score:
                found = Reflection(reflection.p, other.said, self.confidence(other.reply))
                best = decision._replace(reflection=found, revision=other.said)
                best_score = likelihood * promise
        return best

    def promise(self, history: History, action: Utterance, depth: int) -> Program[float]:
        """The product of `1 - p` over an action and the drafts that are imagined to follow it.

        It is 0 if the gate doubts the action itself.
        """
        promise, (tau_p, _) = 1.0, thresholds(self.config.method)
        for step in range(1, depth + 1):
            future = yield from self.future(history, action)
            p, _, _ = yield from self.reflect(history, action, future, _HEAD_ONLY)
            if step == 1 and p > tau_p:
                return 0.0
            promise *= 1 - p
            if step == depth or not future:
                break
            history = self.transcript.append(history, action.tokens, future)
            action = yield from self.draft(history)
        return promise


def other_actions(
    agent: Agent, history: History, tried: Iterable[Utterance], count: int
) -> Program[list[Sample]]:
    """Samples `count` drafts at `lookahead.temperature`, and returns those that are new."""
    known, found = {"", *(said.action for said in tried)}, []
    for _ in range(count):
        other = yield from agent.explorer.sample(history.tokens)
        if other.said.action not in known:
            known.add(other.said.action)
            found.append(other)
    return found
