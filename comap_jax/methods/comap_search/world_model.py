"""A world model that predicts a step's whole outcome: the state, and what it is worth.

Rejection, the end, success, reward and value are read from the logits of a few rare tokens, so any
backbone has these heads and an export holds them. They are read twice: after the action, and again
after the imagined state.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from comap_jax.core import (
    Episode,
    Example,
    ExampleBuilder,
    Generate,
    History,
    ModelOutputs,
    Program,
    Response,
    Scalar,
    StepExamples,
    Tokens,
    WorldModel,
    metrics,
)
from comap_jax.core.agent import IMAGINED
from comap_jax.methods.comap_search.config import ComapSearchConfig

_HEAD_CHARACTERS = "^~`|\\$"
"""The first is the reference, whose logit is taken from each of the others'."""
_UNKNOWABLE_WEIGHT = 0.1


def step_values(episode: Episode, discount: float) -> list[float]:
    """Each step's return, from 0 to 1. A cut episode's last step has the value `beyond` it."""
    values = [episode.steps[-1].info.get("beyond", 0.0)] if episode.steps else []
    for step in reversed(episode.steps):
        values.append(step.info.get("gained", 0.0) + discount * values[-1])
    return [min(max(value, 0.0), 1.0) for value in values[:0:-1]]


class Estimate(NamedTuple):
    """What the heads say of one step. All but `reward` are from 0 to 1."""

    rejected: float
    done: float
    won: float
    value: float
    """The discounted return from this step on."""
    reward: float

    @classmethod
    def read(cls, logits: Sequence[float]) -> "Estimate":
        *flags, reward = (x - logits[0] for x in logits[1:])
        rejected, done, won, value = (0.5 + 0.5 * math.tanh(x / 2) for x in flags)
        return cls(rejected, done, won, value, reward)


class Prediction(NamedTuple):
    """One imagined step."""

    observation: Tokens
    history: History
    """The history after it."""
    estimate: Estimate
    confidence: float
    """The probability of the observation."""


@dataclasses.dataclass(frozen=True)
class OutcomeModel(WorldModel):
    """The world model, with its heads."""

    min_confidence: float = 0.0
    predicts_outcomes: ClassVar[bool] = True

    @functools.cached_property
    def heads(self) -> Tokens:
        return tuple(self.prompts.chat.encode(character)[-1] for character in _HEAD_CHARACTERS)

    def step(self, history: History, action: Response) -> Program[Prediction]:
        """Imagines a step. If the state is a guess, the estimate is the one made before it."""
        role, prompt = self.prompt(history, action.tokens)
        limit = self.prompts.settings.max_observation_tokens
        reply = yield Generate(role, prompt, limit, probe=self.heads, purpose=IMAGINED)
        state, confidence = reply.tokens, math.exp(sum(reply.log_probs, reply.stop_log_prob or 0))
        if confidence >= self.min_confidence:
            reply = yield Generate(role, prompt + self._closed(state), 1, probe=self.heads)
        after = self.prompts.append(history, action.tokens, state)
        return Prediction(state, after, Estimate.read(reply.probed), confidence)

    def outcome(
        self, history: History, action: Tokens, state: Tokens, confidence: float
    ) -> Program[tuple[float, bool, bool]]:
        """The heads are read where `step` reads them."""
        role, prompt = self.prompt(history, action)
        prompt += self._closed(state) if confidence >= self.min_confidence else ()
        estimate = Estimate.read((yield Generate(role, prompt, 1, probe=self.heads)).probed)
        return estimate.reward, max(estimate.done, estimate.won) > 0.5, estimate.won > 0.5

    def transitions(
        self,
        episode: Episode,
        settings: ComapSearchConfig,
        states: bool = True,
        forget_rejected: bool = False,
    ) -> list[StepExamples]:
        """Returns what each real step teaches. A state's changed tokens weigh most."""
        prompts, builder, data = self.prompts, ExampleBuilder(self.prompts), list[StepExamples]()
        rejected, seen = metrics.rejections(episode, prompts.env), metrics.observations(episode)
        rewards = [step.info.get("gained", 0.0) for step in episode.steps]
        values = step_values(episode, settings.discount)
        history = prompts.start(episode.initial_observation)
        for t, step in enumerate(episode.steps):
            action = prompts.reply_of(step)
            state = builder.state(history, action.tokens, step.observation)
            before, after = map(prompts.encode_observation, seen[t : t + 2])
            changed = metrics.changed_tokens(before, after)
            weights = [max(mark, settings.copy_weight) for mark in [*changed, 0.0]]
            done = bool(step.info.get("ended"))
            flags = rejected[t] + 2 * done + 4 * (done and episode.success)
            early = Example(
                "outcome",
                history.tokens,
                state.prompt,
                (flags,),
                value=values[t],
                tags=[rewards[t]],
            )
            late = early._replace(prompt=state.prompt + self._closed(after))
            data.append([state._replace(weights=weights), early, late] if states else [early])
            if not (forget_rejected and prompts.env.is_rejection(step.observation)):
                history = prompts.extend(history, action.tokens, step.observation)
        return data

    def _closed(self, state: Tokens) -> Tokens:
        return state + self.prompts.chat.to_agent


class ValueModel(OutcomeModel):
    """A control: the same heads, read after the action, with no state imagined."""

    def step(self, history: History, action: Response) -> Program[Prediction]:
        reply = yield Generate(*self.prompt(history, action.tokens), 1, probe=self.heads)
        return Prediction((), history, Estimate.read(reply.probed), confidence=-1.0)

    def decode(self, imagined: Tokens) -> None:
        return None


@dataclasses.dataclass(frozen=True)
class ShuffledModel(OutcomeModel):
    """A control: each step is answered with the prediction for some step that came before it."""

    made: list[Prediction] = dataclasses.field(default_factory=list)

    def step(self, history: History, action: Response) -> Program[Prediction]:
        self.made.append((yield from super().step(history, action)))
        other = self.made[hash((history.tokens, action.tokens)) % max(len(self.made) - 1, 1)]
        return other._replace(
            history=self.prompts.append(history, action.tokens, other.observation)
        )


@dataclasses.dataclass(frozen=True)
class OutcomeLoss:
    """The next state's cross-entropy, and the heads' losses.

    A token counts a tenth where the model's own entropy is above `max_entropy`, as it is for the
    contents of a closed drawer. A token that it gets confidently wrong counts in full.
    """

    heads: Tokens
    max_entropy: float
    outcome_weight: float
    terms: ClassVar = ("state", "outcome")

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, dict[str, Scalar]]:
        logits, flags = outputs.logits_of(self.heads), jnp.asarray(outputs.batch.targets)
        logits = logits[..., 1:] - logits[..., :1]
        targets = jnp.stack([flags & 1, flags >> 1 & 1, flags >> 2 & 1, outputs.values], axis=-1)
        errors = optax.sigmoid_binary_cross_entropy(logits[..., :4], targets).sum(-1)
        errors += optax.huber_loss(logits[..., 4], jnp.asarray(outputs.tags))
        terms = {
            "state": outputs.mean("state", self._knowable_nll),
            "outcome": jnp.sum(errors * outputs.batch.weights["outcome"]),
        }
        return terms["state"] + self.outcome_weight * terms["outcome"], terms

    def _knowable_nll(
        self, logits: Float[Array, "*n vocab"], targets: Int[Array, "*n"]
    ) -> Float[Array, "*n"]:
        log_probs = jax.nn.log_softmax(logits)
        entropy = jax.lax.stop_gradient(-jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1))
        nll = -jnp.take_along_axis(log_probs, targets[..., None], axis=-1)[..., 0]
        return nll * jnp.where(entropy > self.max_entropy, _UNKNOWABLE_WEIGHT, 1.0)
