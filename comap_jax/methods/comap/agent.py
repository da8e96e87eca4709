"""One COMAP decision: draft, imagine, reflect, gate."""

import dataclasses
from typing import NamedTuple

from comap_jax.config import ablated
from comap_jax.data.episodes import Step
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Utterance
from comap_jax.inference.requests import Generate, Program, Reply
from comap_jax.methods.acting import POLICY, WORLD_MODEL, Actor
from comap_jax.methods.comap import prompts
from comap_jax.methods.comap.gates import action_gate, confidence, thresholds
from comap_jax.training.checkpoints import State

__all__ = ["POLICY", "TEACHER", "WORLD_MODEL", "Agent", "Decision", "Reflection", "players"]
TEACHER = "teacher"


def players(state: State) -> State:
    """The teacher never plays, so it is not handed over."""
    return {role: state[role] for role in (POLICY, WORLD_MODEL)}


class Reflection(NamedTuple):
    """`refined` and `q` are None if `p` was too low to matter, or the reply held no action."""

    p: float
    refined: Utterance | None = None
    q: float | None = None


class Decision(NamedTuple):
    draft: Utterance
    imagined: Tokens | None = None
    reflection: Reflection | None = None
    revision: Utterance | None = None
    """The refined action, if the gate chose it."""

    @property
    def chosen(self) -> Utterance:
        return self.revision or self.draft


@dataclasses.dataclass(frozen=True)
class Agent(Actor):
    """An actor that reflects. Drafting, imagining and playing an episode are in `acting.py`."""

    @property
    def imagines(self) -> bool:
        return not ablated(self.config.method, "no_reflection", "no_future_state")

    @property
    def explorer(self) -> "Agent":
        """The same agent, as it samples alternatives to a draft."""
        return dataclasses.replace(self, temperature=self.config.lookahead.temperature, top_p=1.0)

    def decide(self, history: History) -> Program[Decision]:
        draft = yield from self.draft(history)
        return (yield from self.reconsider(history, draft))

    def reconsider(self, history: History, draft: Utterance) -> Program[Decision]:
        if not draft.action or ablated(self.config.method, "no_reflection"):
            return Decision(draft)
        imagined = yield from self.future(history, draft)
        tau_p, tau_q = thresholds(self.config.method)
        p, refined, q = reflection = yield from self.reflect(history, draft, imagined, tau_p)
        if refined and action_gate(p, q, refined.action != draft.action, tau_p, tau_q):
            return Decision(draft, imagined, reflection, revision=refined)
        return Decision(draft, imagined, reflection)

    def decide_at_once(self, history: History) -> Program[Decision]:
        """Executes the draft, with no lookahead."""
        return Decision((yield from self.draft(history)))

    def future(self, history: History, draft: Utterance) -> Program[Tokens]:
        """The state that reflection is shown."""
        return (yield from self.imagine(history, draft)) if self.imagines else ()

    def reflect(
        self, history: History, draft: Utterance, future: Tokens, min_p: float = -1
    ) -> Program[Reflection]:
        """Reads `p` from the head, and decodes the refined action only if `p > min_p`."""
        prompt = history.tokens + prompts.reflect(self.transcript.chat, draft.tokens, future)
        limit = self.config.prompt.max_reflection_tokens
        reply = yield Generate(POLICY, prompt, limit, self.temperature, self.top_p, min_p)
        if not reply.tokens or not (refined := self.transcript.parse(reply.tokens)).action:
            return Reflection(reply.head)
        return Reflection(reply.head, refined, self.confidence(reply))

    def confidence(self, reply: Reply) -> float:
        """`q`, which reads the action and not the thought."""
        return confidence(reply.log_probs[self.transcript.action_slice(reply.tokens)])

    def record(self, decision: Decision, observation: str) -> Step:
        tokens, action, thought, end = decision.chosen
        if decision.reflection is None or decision.imagined is None:
            return Step(action, observation, thought, tokens=tokens, end=end)
        p, refined, q = decision.reflection
        return Step(
            action,
            observation,
            thought,
            draft=decision.draft.action,
            imagined=self.transcript.chat.decode(decision.imagined) if self.imagines else None,
            refined=refined.action if refined else None,
            p=p,
            q=q,
            revised=decision.revision is not None,
            tokens=tokens,
            end=end,
            draft_tokens=decision.draft.tokens,
        )
