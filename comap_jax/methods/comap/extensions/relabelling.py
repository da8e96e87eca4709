"""Labels that come from forks of the game, in place of the action gate's own decisions."""

import dataclasses
import functools
from collections.abc import Sequence

from comap_jax.core import (
    POLICY,
    Agent,
    AskExpert,
    Config,
    Generate,
    Policy,
    Program,
    Response,
    Tokens,
    metrics,
    step_in_fork,
)
from comap_jax.data.chat import Chat
from comap_jax.methods.comap.labels import ReturnLabeller
from comap_jax.methods.comap.rollouts import Extension, Transition

JUDGE_PHRASES = (
    "Not done yet. That would lead to:\n",
    "\nAnother command is:\n",
    "\nIt would lead to:\n",
    "\nDoes the other command get closer to the goal? Answer yes or no.",
)
ANSWERS = "yes", "no"


@dataclasses.dataclass(frozen=True)
class Relabeller:
    """The extensions that `rounds.labels` and `rounds.probes` ask for."""

    agent: Agent
    config: Config

    def extensions(self) -> list[Extension]:
        """Returns them, or none under the paper's settings."""
        rounds = self.config.rounds
        labels = {"expert": [self.by_expert], "hindsight": [self.by_hindsight]}
        return [*labels.get(rounds.labels, ()), *[self.probe] * bool(rounds.probes)]

    def by_expert(self, step: Transition, seen: Sequence[str], left: int) -> Program[Transition]:
        """Labels as reflection's initialisation does, and imitates the expert's action too."""
        prompts = self.agent.prompts
        expert, labeller = (
            prompts.encode_action((yield AskExpert())),
            ReturnLabeller(prompts, self.config.returns),
        )
        revise = yield from labeller.should_revise(step.history, step.draft, expert, left)
        return step._replace(revision=expert if revise else None, imitate=expert)

    def by_hindsight(self, step: Transition, seen: Sequence[str], left: int) -> Program[Transition]:
        """Revises when the draft's real outcome is wasted, and an alternative's is not.

        With `rounds.judge = "policy"`, the policy chooses between two accepted outcomes.
        """
        rounds, draft, reflector = self.config.rounds, step.draft, self.agent.reflector
        real = (yield from step_in_fork(draft.action)).observation
        step, rejects = (
            step._replace(revision=None, draft_outcome=real),
            functools.partial(self.agent.prompts.env.rejects, seen[-1]),
        )
        wasted = (rejected := rejects(draft.action, real)) or metrics.nothing_new(real, seen)
        if (not wasted and rounds.judge == "rule") or not reflector or step.imagined is None:
            return step
        tried = {draft.action, ""}
        other = (yield from reflector.reflect(step.history, draft, step.imagined)).refined
        for attempt in range(1 + rounds.alternatives * wasted):
            other = (yield from self._explore(step)) if attempt else other
            if other is None or other.action in tried:
                continue
            tried.add(other.action)
            if rejects(other.action, theirs := (yield from step_in_fork(other.action)).observation):
                continue
            if rounds.judge == "policy" and not rejected:
                better = yield from self._policy_prefers(step, real, other, theirs)
            else:
                better = not metrics.nothing_new(theirs, seen)
            if better:
                return step._replace(revision=other)
        return step

    def probe(self, step: Transition, seen: Sequence[str], left: int) -> Program[Transition]:
        """Tries the policy's near misses. A good policy's own steps hold too few mistakes."""
        tried, probes = {"", step.draft.action, step.executed.action}, []
        for _ in range(self.config.rounds.probes):
            if (other := (yield from self._explore(step))).action not in tried:
                tried.add(other.action)
                probes.append((other, (yield from step_in_fork(other.action)).observation))
        return step._replace(probes=tuple(probes))

    def _explore(self, step: Transition) -> Program[Response]:
        return Policy(self.agent.prompts, self.config.lookahead.temperature).sample(step.history)

    def _policy_prefers(
        self, step: Transition, real: str, other: Response, theirs: str
    ) -> Program[bool]:
        chat, encode = self.agent.prompts.chat, self.agent.prompts.encode_observation
        branch = judge_branch(chat, step.draft.tokens, encode(real), other.tokens, encode(theirs))
        scores = []
        for answer in map(chat.encode, ANSWERS):
            reply = yield Generate(POLICY, step.history.tokens + branch, len(answer), forced=answer)
            scores.append(sum(reply.log_probs))
        return scores[0] > scores[1]


def judge_branch(chat: Chat, draft: Tokens, real: Tokens, other: Tokens, theirs: Tokens) -> Tokens:
    """Returns the question whether `other` is better, given the real outcomes of both actions."""
    a, b, c, question = map(chat.encode, JUDGE_PHRASES)
    return draft + chat.to_user + a + real + b + other + c + theirs + question + chat.to_agent
