"""One COMAP decision: draft, imagine, reflect, gate."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode, Step
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Transcript, Utterance
from comap_jax.evaluation.metrics import delta_f1
from comap_jax.inference.requests import Act, Generate, Program
from comap_jax.methods.comap import prompts
from comap_jax.methods.comap.gates import action_gate, confidence

POLICY, WORLD_MODEL, TEACHER = "policy", "world_model", "teacher"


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
class Agent:
    """Programs for the scheduler. The policy samples as given; the world model is greedy."""

    transcript: Transcript
    config: ConfigDict
    temperature: float
    top_p: float

    def decide(self, history: History) -> Program[Decision]:
        draft = yield from self.draft(history)
        if not draft.action:
            return Decision(draft)
        imagined = yield from self.imagine(history, draft)
        method = self.config.method
        p, refined, q = reflection = yield from self.reflect(history, draft, imagined, method.tau_p)
        if refined and action_gate(
            p, q, refined.action != draft.action, method.tau_p, method.tau_q
        ):
            return Decision(draft, imagined, reflection, revision=refined)
        return Decision(draft, imagined, reflection)

    def decide_at_once(self, history: History) -> Program[Decision]:
        """Executes the draft, with no lookahead."""
        return Decision((yield from self.draft(history)))

    def draft(self, history: History) -> Program[Utterance]:
        """Samples an action, and once more if the reply holds none."""
        limit = self.config.prompt.max_action_tokens
        for _ in range(2 if self.temperature else 1):
            reply = yield Generate(POLICY, history.tokens, limit, self.temperature, self.top_p)
            if (draft := self.transcript.parse(reply.tokens)).action:
                break
        return draft

    def imagine(
        self, history: History, draft: Utterance, temperature: float = 0
    ) -> Program[Tokens]:
        prompt = history.tokens + prompts.imagine(self.transcript.chat, draft.tokens)
        limit = self.config.prompt.max_observation_tokens
        return (yield Generate(WORLD_MODEL, prompt, limit, temperature)).tokens

    def reflect(
        self, history: History, draft: Utterance, future: Tokens, min_p: float = -1
    ) -> Program[Reflection]:
        """Reads `p` from the head, and decodes the refined action only if `p > min_p`."""
        prompt = history.tokens + prompts.reflect(self.transcript.chat, draft.tokens, future)
        limit = self.config.prompt.max_reflection_tokens
        reply = yield Generate(POLICY, prompt, limit, self.temperature, self.top_p, min_p)
        if not reply.tokens or not (refined := self.transcript.parse(reply.tokens)).action:
            return Reflection(reply.head)
        q = confidence(reply.log_probs[self.transcript.action_slice(reply.tokens)])
        return Reflection(reply.head, refined, q)

    def play(
        self,
        task: str,
        opening: str,
        max_steps: int,
        decide: Callable[[History], Program[Decision]],
    ) -> Program[Episode]:
        """Plays a whole episode. Only the chosen reply and its real outcome enter the history."""
        history, steps, reward = self.transcript.start(opening), [], 0.0
        for _ in range(max_steps):
            decision = yield from decide(history)
            outcome = yield Act(decision.chosen.action)
            steps.append(self.record(decision, outcome.observation))
            reward += outcome.reward
            if outcome.done:
                break
            history = self.transcript.extend(history, decision.chosen.tokens, outcome.observation)
        return Episode(task, outcome.success, reward, opening, tuple(steps))

    def accuracy(self, current: str, imagined: str, real: str) -> float:
        """Delta-F1 of an imagined state against the whole real one, however long that is."""
        return delta_f1(self.transcript.shown(current), imagined, self.transcript.shown(real))

    def record(self, decision: Decision, observation: str) -> Step:
        tokens, action, thought = decision.chosen
        if decision.reflection is None or decision.imagined is None:
            return Step(action, observation, thought, tokens=tokens)
        p, refined, q = decision.reflection
        return Step(
            action,
            observation,
            thought,
            draft=decision.draft.action,
            imagined=self.transcript.chat.decode(decision.imagined),
            refined=refined.action if refined else None,
            p=p,
            q=q,
            revised=decision.revision is not None,
            tokens=tokens,
            draft_tokens=decision.draft.tokens,
        )
