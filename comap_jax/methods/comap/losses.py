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
    Policy,
    Reflector,
    Response,
    Scalar,
    StepExamples,
    Tokens,
    WorldModel,
)
from comap_jax.methods.comap.agent import teacher_branch, world_state_gate
from comap_jax.methods.comap.config import Settings
from comap_jax.methods.comap.rollouts import LabelledTransition, Probes

Terms = dict[str, Scalar]


@dataclasses.dataclass(frozen=True)
class PolicyLoss:
    """-log pi(a* | s) - alpha log pi(a_target | s, a_draft, s~) + beta BCE(p, y)."""

    alpha: float
    beta: float
    terms: ClassVar = ("imitation", "reflection", "refinement")

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, Terms]:
        t = outputs.nll("imitation", "reflection") | {"refinement": outputs.bce("refinement")}
        return t["imitation"] + self.alpha * t["reflection"] + self.beta * t["refinement"], t


@dataclasses.dataclass(frozen=True)
class WorldModelLoss:
    """-log W(s' | s, a) + eta D(teacher(. | s, a, s'), W(. | s, a)).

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
        if outputs.teacher:
            t["distillation"] = outputs.divergence("distillation", self.divergence)
            loss += self.eta * t["distillation"]
        return loss, t


@dataclasses.dataclass(frozen=True)
class JointLoss:
    """Both warm starts in one network, which then reads each demonstration once, not twice."""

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
    rng: random.Random
    hint_share: float

    def for_policy(self, step: LabelledTransition) -> StepExamples:
        """Returns reflection and its head, on the state that the world-state gate lets through."""
        (revision, imitate, doubt), history, future = step.label, step.history.tokens, step.imagined
        examples = [self.imitation(step.history, imitate)] if imitate else []
        if future is None:
            return examples
        if self.settings.imagines and not world_state_gate(step.delta_f1, self.settings.tau_wm):
            future = self.prompts.encode_observation(step.draft_outcome)
        branch = Reflector(Policy(self.prompts)).branch(step.draft.tokens, future)
        head = Example("refinement", history, branch, (int(bool(revision or doubt)),))
        if doubt:
            return [*examples, head]
        target = revision or step.draft
        if target.thought and not self.settings.method.reflection_thoughts:
            target = self.prompts.without_thought(target)
        tokens = self.response_target(target._replace(end=None))
        return [*examples, Example("reflection", history, branch, tokens), head]

    def for_world_model(self, step: LabelledTransition) -> StepExamples:
        """Returns the executed transition, the draft's if it differs, and distillation on that."""
        examples = self.transition(step.history, step.executed, step.outcome)
        if step.draft.action != step.executed.action:
            examples += self.transition(step.history, step.draft, step.draft_outcome)
        examples += self.first_token_examples(step.history, step.probes)
        if step.distill_along is not None:
            student = self.state(step.history, step.draft.tokens, step.draft_outcome)
            teacher = self.hint(step.history, step.draft.tokens, step.draft_outcome).prompt
            target = self.state_target(step.distill_along)
            examples.append(
                student._replace(term="distillation", target=target, teacher_prompt=teacher)
            )
        return examples

    def probed(
        self, episode: Episode, actions: bool, probes: Sequence[Probes]
    ) -> list[StepExamples]:
        """Returns an episode's next states, perhaps its actions, and its first steps' probes."""
        steps = self.from_episode(episode, actions, states=True)
        for t, tried in enumerate(probes):
            history = History(steps[t][0].history, ())
            steps[t] = [*steps[t], *self.first_token_examples(history, tried)]
        return steps

    def first_token_examples(self, history: History, probes: Probes) -> list[Example]:
        """Returns each outcome's first token, which is enough to tell whether the action worked."""
        states = [self.state(history, action.tokens, outcome) for action, outcome in probes]
        return [state._replace(target=state.target[:1]) for state in states]

    def hint(self, history: History, action: Tokens, observation: str) -> Example:
        """Returns a transition in teacher mode, where the prompt holds the real next state."""
        real = self.prompts.encode_observation(observation)
        branch = teacher_branch(WorldModel(self.prompts), action, real)
        return Example("hint", history.tokens, branch, self.state_target(real))

    def transition(self, history: History, action: Response, observation: str) -> list[Example]:
        state = self.state(history, action.tokens, observation)
        weights = (1.0,) + (self.settings.method.state_tail_weight,) * (len(state.target) - 1)
        examples = [state._replace(weights=weights)]
        if self.rng.random() < self.hint_share:
            examples.append(self.hint(history, action.tokens, observation))
        return examples
