"""Looks ahead only when in doubt, and then at several actions and steps."""

import dataclasses
import math

from comap_jax.core import (
    Decision,
    History,
    Policy,
    Program,
    Response,
)
from comap_jax.methods.comap.agent import ComapAgent
from comap_jax.methods.comap.config import LookaheadConfig
from comap_jax.methods.comap.labels import other_actions

_HEAD_ONLY = 1.0  # No `p` is above this, so reflection decodes nothing.


def with_lookahead(agent: ComapAgent, settings: LookaheadConfig) -> ComapAgent:
    """Returns the paper's agent itself, unless the settings ask for more."""
    parts = {field.name: getattr(agent, field.name) for field in dataclasses.fields(ComapAgent)}
    searches = settings.candidates or settings.sure is not None
    return SearchAgent(**parts, settings=settings) if searches else ComapAgent(**parts)


@dataclasses.dataclass(frozen=True)
class _Drafted(Policy):
    draft: Response = Response((), "")  # noqa: RUF009

    def sample(self, history: History) -> Program[Response]:
        yield from ()
        return self.draft


@dataclasses.dataclass(kw_only=True)
class SearchAgent(ComapAgent):
    """An agent that takes the paper's step for a doubtful draft, and then tries candidates."""

    settings: LookaheadConfig

    def act(self, history: History) -> Program[Decision]:
        draft = yield from self.policy.sample(history)
        if self.is_sure(history, draft):
            return Decision(draft)
        drafted = dataclasses.replace(self, policy=_Drafted(self.prompts, draft=draft))
        decision = yield from ComapAgent.act(drafted, history)
        if not self.settings.candidates or decision.p is None or decision.p <= self.tau_p:
            return decision
        return (yield from self.search(history, draft, decision))

    def is_sure(self, history: History, draft: Response) -> bool:
        """A likely draft is trusted, unless it was said before: a policy in a loop is confident."""
        if self.settings.sure is None or math.exp(sum(draft.log_probs)) < self.settings.sure:
            return False
        turn = draft.tokens + self.prompts.chat.to_user
        return all(history.tokens[i : i + len(turn)] != turn for i in history.turns)

    def search(self, history: History, draft: Response, decision: Decision) -> Program[Decision]:
        """Replaces a doubted draft only by an action whose own future passes the gate."""
        if decision.revised and (yield from self.path_score(history, decision.chosen, depth=1)):
            return decision
        explorer = Policy(self.prompts, self.settings.temperature)
        tried = draft, decision.chosen
        others = yield from other_actions(explorer, history, tried, self.settings.candidates)
        best, best_score = decision._replace(chosen=draft, revised=False), 0.0
        for other in sorted(others, key=lambda other: -sum(other.log_probs)):
            if (likelihood := math.exp(sum(other.log_probs))) <= best_score:
                break
            score = likelihood * (yield from self.path_score(history, other, self.settings.depth))
            if score > best_score:
                q = self.reflector.confidence(other)
                best = decision._replace(chosen=other, refined=other, q=q, revised=True)
                best_score = score
        return best

    def path_score(self, history: History, action: Response, depth: int) -> Program[float]:
        """The product of `1 - p` along an imagined path; 0 if the gate doubts its first action."""
        score = 1.0
        for step in range(1, depth + 1):
            future = yield from self.world_model.predict(history, action)
            p, _, _ = yield from self.reflector.reflect(history, action, future, _HEAD_ONLY)
            if step == 1 and p > self.tau_p:
                return 0.0
            score *= 1 - p
            if step == depth or not future:
                break
            history = self.prompts.append(history, action.tokens, future)
            action = yield from self.policy.sample(history)
        return score
