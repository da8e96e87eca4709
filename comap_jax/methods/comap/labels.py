"""Labels for reflection: whether a draft should have been revised, and to what."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from comap_jax.core import (
    POLICY,
    Act,
    Agent,
    AskExpert,
    Config,
    Decision,
    Fork,
    Generate,
    History,
    Policy,
    Program,
    Response,
    Tokens,
    step_in_fork,
)
from comap_jax.data.chat import Chat
from comap_jax.methods.comap.config import Settings

JUDGE_PHRASES = (
    "Not done yet. That would lead to:\n",
    "\nAnother command is:\n",
    "\nIt would lead to:\n",
    "\nDoes the other command get closer to the goal? Answer yes or no.",
)
ANSWERS = "yes", "no"


class LabelInput(NamedTuple):
    """A decision that is about to be executed."""

    history: History
    decision: Decision
    draft_outcome: str
    """What the draft really leads to."""
    seen: Sequence[str]
    """The episode's observations so far."""
    steps_left: int

    @property
    def draft(self) -> Response:
        return self.decision.draft or self.decision.chosen


class Label(NamedTuple):
    """What one step teaches the policy."""

    revision: Response | None = None
    """What reflection should give in place of the draft. None keeps the draft."""
    imitate: Response | None = None
    """What the policy should have drafted, if that is known."""
    doubt: bool = False
    """The draft is bad, but nothing better was found: only the head can learn from that."""


@dataclasses.dataclass(frozen=True)
class Labeller:
    """The sources of labels. `rounds.labels` names one of the methods `by_...`."""

    agent: Agent
    config: Config
    settings: Settings

    def by_expert(self, now: LabelInput) -> Program[Label]:
        """Revises when the expert's action has the higher return, so a harmless draft is kept."""
        expert = self.agent.prompts.encode_action((yield AskExpert()))
        return (yield from self.by_returns(now, expert))

    def by_returns(self, now: LabelInput, expert: Response) -> Program[Label]:
        """Does the same, for an expert's action that is already known."""
        if expert.action == now.draft.action:
            return Label(imitate=expert)
        kept = yield from self.monte_carlo_return(now.history, now.draft, now.steps_left)
        revised = yield from self.monte_carlo_return(now.history, expert, now.steps_left)
        return Label(expert if revised > kept else None, imitate=expert)

    def by_success(self, now: LabelInput) -> Program[Label]:
        """Takes the agent's own choice as right, which is sound only in episodes that are won."""
        yield from ()
        return Label(now.decision.chosen if now.decision.revised else None, now.decision.chosen)

    def by_hindsight(self, now: LabelInput) -> Program[Label]:
        """Compares the real outcomes of the draft and of alternatives. No reward, no expert.

        It revises when the draft's outcome is wasted and an alternative's is not. With
        `rounds.judge = "policy"`, the policy chooses between two outcomes that were both accepted.
        """
        rounds, draft, (_, _, imagined, refined, *_) = self.config.rounds, now.draft, now.decision
        rejects = functools.partial(self.agent.prompts.env.rejects, now.seen[-1])
        rejected = rejects(draft.action, now.draft_outcome)
        wasted = rejected or nothing_new(now.draft_outcome, now.seen)
        if (not wasted and rounds.judge == "rule") or not self.agent.reflector:
            return Label()

        if refined is None and imagined is not None:
            refined = (
                yield from self.agent.reflector.reflect(now.history, draft, imagined)
            ).refined
        tried, explorer = {draft.action, ""}, exploring(self.agent, self.config)
        for attempt in range(1 + rounds.alternatives * wasted):
            other = (yield from explorer.sample(now.history)) if attempt else refined
            if other is None or other.action in tried:
                continue
            tried.add(other.action)
            if rejects(
                other.action, outcome := (yield from step_in_fork(other.action)).observation
            ):
                continue
            if rounds.judge == "policy" and not rejected:
                better = yield from self._policy_prefers(now, other, outcome)
            else:
                better = not nothing_new(outcome, now.seen)
            if better:
                return Label(other)
        return Label(doubt=wasted and self.settings.searches)

    def monte_carlo_return(self, history: History, first: Response, steps: int) -> Program[float]:
        """Returns the discounted success of one rollout from `first`, in a fork."""
        settings, prompts = self.config.returns, self.agent.prompts
        response, action = first, first.action
        with contextlib.closing((yield Fork())) as game:
            for delay in range(steps):
                outcome = yield Act(action, game)
                if outcome.done or delay == steps - 1:
                    return settings.discount**delay * outcome.success
                if settings.continuation == "expert" and prompts.env.has_expert:
                    action = yield AskExpert(game)
                else:
                    history = prompts.extend(history, response.tokens, outcome.observation)
                    response = yield from self.agent.policy.sample(history)
                    action = response.action
        return 0.0

    def _policy_prefers(self, now: LabelInput, other: Response, outcome: str) -> Program[bool]:
        chat, encode = self.agent.prompts.chat, self.agent.prompts.encode_observation
        shown = encode(now.draft_outcome), other.tokens, encode(outcome)
        question, scores = now.history.tokens + judge_branch(chat, now.draft.tokens, *shown), []
        for answer in map(chat.encode, ANSWERS):
            reply = yield Generate(POLICY, question, len(answer), forced=answer)
            scores.append(sum(reply.log_probs))
        return scores[0] > scores[1]


def judge_branch(
    chat: Chat, draft: Tokens, outcome: Tokens, other: Tokens, theirs: Tokens
) -> Tokens:
    """Returns the question whether `other` is better, given the real outcomes of both actions."""
    a, b, c, question = map(chat.encode, JUDGE_PHRASES)
    return draft + chat.to_user + a + outcome + b + other + c + theirs + question + chat.to_agent


def exploring(agent: Agent, config: Config) -> Policy:
    """Returns the agent's policy as it samples alternatives to a draft."""
    return dataclasses.replace(agent.policy, temperature=config.lookahead.temperature, top_p=1.0)


def other_actions(
    policy: Policy, history: History, tried: Iterable[Response], count: int
) -> Program[list[Response]]:
    """Samples `count` actions, and returns those that are new."""
    found = {"": None, **{response.action: None for response in tried}}
    new: dict[str, Response] = {}
    for _ in range(count):
        if (other := (yield from policy.sample(history))).action not in found:
            new.setdefault(other.action, other)
    return list(new.values())


def nothing_new(observation: str, seen: Sequence[str]) -> bool:
    """Whether this was seen before, and nothing has been seen for the first time since.

    So going in circles is nothing new, but coming back with something picked up is.
    """
    if observation not in seen:
        return False
    after_last = len(seen) - seen[::-1].index(observation)
    return set(seen[after_last:]) <= set(seen[:after_last])
