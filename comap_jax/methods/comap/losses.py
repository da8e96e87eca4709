"""COMAP's objectives, and the examples that they read. A term is a mean over its own tokens."""

import dataclasses
import random
from collections.abc import Sequence
from typing import ClassVar

from comap_jax.core import (
    Episode,
    Example,
    ExampleBuilder,
    History,
    ModelOutputs,
    Reflector,
    Response,
    Scalar,
    Step,
    StepExamples,
    Tokens,
)
from comap_jax.methods.comap.agent import RationaleReflector, Teacher, world_state_gate
from comap_jax.methods.comap.config import Settings
from comap_jax.methods.comap.rollouts import Probes, Transition

Terms = dict[str, Scalar]
# The weights of the authors' release: a won episode's actions, and again those that were revisions.
_OWN_ACTION, _OWN_REVISION = 0.5, 0.25


@dataclasses.dataclass(frozen=True)
class PolicyLoss:
    """Equation 8: L_exp + L_ref - alpha log pi(a_target | s, a_draft, s~) + beta BCE(p, y).

    L_ref is the same two terms on the first labels. Only the release's variant has `own_action`.
    """

    alpha: float
    beta: float
    ref_weight: float = 1.0
    terms: ClassVar = (
        *("imitation", "ref_action", "ref_head"),
        *("reflection", "refinement", "own_action"),
    )

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, Terms]:
        t = outputs.nll("imitation", "ref_action", "reflection", "own_action")
        t |= {term: outputs.bce(term) for term in ("ref_head", "refinement")}
        offline = t["imitation"] + self.ref_weight * (t["ref_action"] + t["ref_head"])
        online = self.alpha * t["reflection"] + self.beta * t["refinement"]
        return offline + online + _OWN_ACTION * t["own_action"], t


@dataclasses.dataclass(frozen=True)
class WorldModelLoss:
    """Equations 6 and 7: -log W(s' | s, a) + eta D(teacher(. | s, a, s', y), W(. | s, a, y)).

    The `hint` term trains the same weights in teacher mode. The teacher is only their average,
    and would otherwise never learn to use the real next state, or would forget to.
    """

    hint_weight: float
    eta: float
    divergence: str
    state_weight: float = 1.0
    terms: ClassVar = ("state", "hint", "distillation")

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, Terms]:
        t = outputs.nll("state", "hint")
        loss = self.state_weight * t["state"] + self.hint_weight * t["hint"]
        if self.eta:
            t["distillation"] = outputs.divergence("distillation", self.divergence)
            loss += self.eta * t["distillation"]
        return loss, t


@dataclasses.dataclass(frozen=True)
class JointLoss:
    """Equations 4 and 5 in one network, which then reads each demonstration once, not twice."""

    state_weight: float
    hint_weight: float
    terms: ClassVar = ("imitation", "state", "hint")

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, Terms]:
        t = outputs.nll(*self.terms)
        return t["imitation"] + self.state_weight * (t["state"] + self.hint_weight * t["hint"]), t


@dataclasses.dataclass(frozen=True)
class ComapExamples(ExampleBuilder):
    """The maker of examples for each term of those losses."""

    settings: Settings
    reflector: Reflector
    rng: random.Random

    def labelled(self, episode: Episode, imitate: bool = False) -> list[StepExamples]:
        """Returns L_ref for an episode with first labels, and perhaps L_exp for its expert steps.

        Those end where a draft is first executed, so a draft never learns from a first label.
        """
        steps: list[StepExamples] = []
        for history, executed, step in self.prompts.replay(episode):
            other = step.info.get("expert_ids")
            expert = self.prompts.parse(tuple(other)) if other else executed
            imitate = imitate and not other
            labels = [] if step.revised is None else self._first_label(history, step, expert)
            steps.append(labels + [self.imitation(history, expert)] * imitate)
        return list(filter(None, steps))

    def _first_label(self, history: History, step: Step, expert: Response) -> list[Example]:
        prompts, revision = self.prompts, expert if step.revised else None
        draft = prompts.parse(tuple(step.info["draft_ids"]))
        future = prompts.chat.encode(step.imagined or "")[: prompts.settings.max_observation_tokens]
        action, head = self.reflection(history, draft, future, step.info.get("rationale"), revision)
        return [action._replace(term="ref_action"), head._replace(term="ref_head")]

    def for_policy(self, step: Transition) -> StepExamples:
        """Returns the online terms, on the state that the world-state gate lets through."""
        examples = [self.imitation(step.history, step.imitate)] if step.imitate else []
        if self.settings.learns_from_wins:
            own = self.imitation(step.history, step.executed)
            weight = 1 + bool(step.revision) * _OWN_REVISION / _OWN_ACTION
            examples.append(own._replace(term="own_action", weights=[weight] * len(own.target)))
        if (future := step.imagined) is None or not self.settings.reflects_online:
            return examples
        is_doubted = step.agreement is not None and not world_state_gate(
            step.agreement, self.settings.tau_wm
        )
        if is_doubted and step.draft_outcome is not None:
            future = self.prompts.encode_observation(step.draft_outcome)
        rows = self.reflection(step.history, step.draft, future, step.rationale, step.revision)
        return [*examples, *rows, *rows[: bool(step.revision and self.settings.learns_from_wins)]]

    def reflection(
        self,
        history: History,
        draft: Response,
        future: Tokens,
        rationale: str | None,
        revision: Response | None,
    ) -> list[Example]:
        """Returns the examples of the refined action and of the head. A rationale is only read."""
        branch, target = self.reflector.branch(draft.tokens, future), revision or draft
        head = Example("refinement", history.tokens, branch, (int(revision is not None),))
        if isinstance(self.reflector, RationaleReflector):
            branch += self.reflector.before_action(rationale or "")
            limit = self.prompts.settings.max_action_tokens
            target = Response(self.prompts.chat.encode(f" {target.action}")[:limit], target.action)
        elif target.thought and not self.settings.method.reflection_thoughts:
            target = self.prompts.without_thought(target)
        return [Example("reflection", history.tokens, branch, self.response_target(target)), head]

    def for_world_model(self, step: Transition) -> StepExamples:
        """Returns the executed transition, and its distillation along the student's own sample."""
        history, action = step.history, step.executed.tokens
        examples = self.transition(history, step.executed, step.outcome)
        if step.student_sample is not None:
            target, student = self.state_target(step.student_sample), examples[0].prompt
            teacher, mean = (
                Teacher(self.prompts, step.outcome).branch(action),
                [1 / len(target)] * len(target),
            )
            examples.append(Example("distillation", history.tokens, student, target, mean, teacher))
        if step.draft_outcome is not None and step.draft != step.executed:
            examples += self.transition(history, step.draft, step.draft_outcome)
        return examples + self.first_token_examples(history, step.probes)

    def transition(self, history: History, action: Response, observation: str) -> list[Example]:
        state = self.state(history, action.tokens, observation)
        weights = (1.0,) + (self.settings.method.state_tail_weight,) * (len(state.target) - 1)
        examples = [state._replace(weights=weights)]
        if self.rng.random() < self.settings.method.hint_share:
            examples.append(self.hint(history, action.tokens, observation))
        return examples

    def hint(self, history: History, action: Tokens, observation: str) -> Example:
        """Returns a transition in teacher mode, where the prompt holds the real next state."""
        branch = Teacher(self.prompts, observation).branch(action)
        return self.state(history, action, observation)._replace(term="hint", prompt=branch)

    def first_token_examples(self, history: History, probes: Probes) -> list[Example]:
        """Returns each outcome's first token, which is enough to tell whether the action worked."""
        states = [self.state(history, action.tokens, outcome) for action, outcome in probes]
        return [state._replace(target=state.target[:1]) for state in states]


def drafting_only(episode: Sequence[StepExamples]) -> list[StepExamples]:
    """Returns an episode's examples without those of reflection."""
    steps = ([e for e in step if e.term in ("imitation", "own_action")] for step in episode)
    return list(filter(None, steps))
