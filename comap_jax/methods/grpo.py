"""Group relative policy optimisation (arXiv 2402.03300)."""

import dataclasses
import itertools
import random
from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import jax.numpy as jnp
import msgspec
import numpy as np

from comap_jax.core import (
    POLICY,
    Agent,
    Config,
    Episode,
    Example,
    FitConfig,
    IterativeMethod,
    ModelOutputs,
    NonNegativeFloat,
    Params,
    Policy,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    Program,
    Record,
    RoleLoss,
    RoleParams,
    Scalar,
    Sections,
    StepExamples,
    metrics,
    run_episode,
)

REFERENCE = "reference"
_EPSILON = 1e-6
GroupSize = Annotated[int, msgspec.Meta(ge=2, description="a whole number, 2 or more")]


class RlConfig(FitConfig):
    """The schedule of on-policy play in groups, and the clipping and KL penalty of its loss."""

    epochs: PositiveInt = 1  #: Passes over an iteration's episodes
    batch_size: PositiveInt = 256  #: Decision steps per update
    learning_rate: PositiveFloat = 1e-6  #: Peak learning rate
    rounds: PositiveInt = 5  #: Stages, each of which is saved and evaluated
    iterations: PositiveInt = 30  #: Times that the policy plays and then learns, in each
    tasks: PositiveInt = 16  #: Tasks in an iteration
    group: GroupSize = 8  #: Rollouts of each task
    temperature: PositiveFloat = 0.9  #: The policy's temperature in them
    invalid_cost: NonNegativeFloat = 0.0  #: Taken from the advantage of a rejected action
    skip_ties: bool = False  #: Leave out episodes with no advantage, on which only the KL acts
    clip_low: PositiveFraction = 0.2  #: The ratio is clipped below at 1 minus this
    clip_high: PositiveFloat = 0.28  #: The ratio is clipped above at 1 plus this
    kl_weight: NonNegativeFloat = 0.001  #: Weight of the divergence from the warm start


@dataclasses.dataclass(frozen=True)
class GrpoLoss:
    """-min(r A, clip(r) A) + kl_weight KL(pi || reference), a mean over the sampled tokens.

    r is a token's probability at `temperature` over the one that it was sampled with. An example's
    `value` is A, its `tags` are those log-probabilities, and the teacher is the reference.
    """

    clip_low: float
    clip_high: float
    kl_weight: float
    temperature: float = 1.0
    terms: ClassVar = ("action",)
    dropout: ClassVar = False  # It would move r away from 1 before anything is learned.

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, dict[str, Scalar]]:
        log_ratio = outputs.at_temperature(self.temperature).log_probs("action") - outputs.tags
        ratio, advantage = jnp.exp(log_ratio), outputs.values
        plain = ratio * advantage
        clipped = jnp.clip(ratio, 1 - self.clip_low, 1 + self.clip_high) * advantage
        each = {
            "surrogate": -jnp.minimum(plain, clipped),
            "clipped_share": clipped < plain,
            "drift": jnp.abs(log_ratio),
        }
        terms = {name: jnp.sum(x * outputs.batch.weights["action"]) for name, x in each.items()}
        if not self.kl_weight:
            return terms["surrogate"], terms
        terms["kl"] = outputs.divergence("action", "reverse_kl")
        return terms["surrogate"] + self.kl_weight * terms["kl"], terms


class Rollout(NamedTuple):
    """One training episode of a group, with the scores of any predictions made in it."""

    episode: Episode
    matches: Sequence[Sequence[float]] = ()
    """For each step, how like the real observations its predicted ones were, if any were made."""


def standardised(values: Sequence[float]) -> list[float]:
    """Distances from the mean, in sample standard deviations. Exactly 0 where all are equal."""
    if len(set(values)) < 2:
        return [0.0] * len(values)
    return ((np.array(values) - np.mean(values)) / (np.std(values, ddof=1) + _EPSILON)).tolist()


class Grpo(IterativeMethod):
    """The policy plays each task several times, and moves towards its better episodes."""

    sections: Sections = {"rl": RlConfig}
    policy_copies = (REFERENCE,)

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        rl = config.rl
        loss = GrpoLoss(rl.clip_low, rl.clip_high, rl.kl_weight, rl.temperature)
        return {POLICY: RoleLoss(loss, has_teacher=rl.kl_weight > 0)}

    @classmethod
    def uses_demonstrations(cls, config: Config) -> bool:
        return config.data.demonstrations is not None

    def train_round(self, number: int, params: RoleParams) -> RoleParams:
        h, settings, policy = self.harness, self.config.rl, params[POLICY]
        learner, (loss, has_reference) = h.on_one_curve(), self.losses(self.config)[POLICY]
        reference = params[REFERENCE] if has_reference else None
        for i in range(settings.iterations):
            tasks = self.choose_tasks(random.Random(h.seed("tasks", i)))
            rollouts = self.play_groups("rollouts", i, policy, tasks)
            reviewed = self.review(i, {POLICY: policy}, rollouts)
            h.log({"phase": "experience", "step": i + 1, **reviewed})
            self.warn_if_tied(rollouts)

            groups = itertools.groupby(rollouts, lambda rollout: rollout.episode.task_id)
            if data := [each for _, group in groups for each in self.group_examples(list(group))]:
                policy = learner.fit("policy", policy, data, loss, settings, reference)
        return {POLICY: policy}

    def choose_tasks(self, rng: random.Random) -> list[str]:
        tasks = self.harness.env.tasks("train")
        return rng.sample(tasks, min(self.config.rl.tasks, len(tasks)))

    def play_groups(
        self, phase: str, iteration: int, policy: Params, tasks: Sequence[str]
    ) -> list[Rollout]:
        """Plays each task `rl.group` times, with the iteration's own samples."""
        size = self.config.rl.group
        games = list(itertools.product(tasks, range(iteration * size, (iteration + 1) * size)))
        return self.harness.rollout(phase, {POLICY: policy}, games, self.roll_out, Rollout)

    def roll_out(self, task: str, initial_observation: str) -> Program[Rollout]:
        """Every sampled response is sent, even one with no action: it is what the policy did."""
        agent = Agent(Policy(self.prompts, self.config.rl.temperature, on_policy=True))
        limit = self.harness.max_steps
        return Rollout((yield from run_episode(agent, task, initial_observation, limit)))

    def review(self, iteration: int, params: RoleParams, rollouts: Sequence[Rollout]) -> Record:
        """Looks back on an iteration's play, and returns its metrics."""
        return {
            "success_rate": metrics.mean(rollout.episode.success for rollout in rollouts),
            "mean_reward": metrics.mean(rollout.episode.reward for rollout in rollouts),
        }

    def advantages(self, group: Sequence[Rollout]) -> list[list[float]]:
        """By rollout and step. Every step has its episode's."""
        episodes = standardised([rollout.episode.reward for rollout in group])
        return [[a] * len(r.episode.steps) for a, r in zip(episodes, group, strict=True)]

    def warn_if_tied(self, rollouts: Sequence[Rollout]) -> None:
        """Says why, if no step of an iteration has an advantage. A group's rollouts adjoin."""
        groups = itertools.groupby(rollouts, lambda rollout: rollout.episode.task_id)
        if any(any(steps) for _, group in groups for steps in self.advantages(list(group))):
            return
        why = metrics.why_alike([rollout.episode for rollout in rollouts], self.harness.env)
        self.harness.warn(
            f"Every group of an iteration is tied, so nothing is being learned from reward: {why}"
        )

    def group_examples(self, group: Sequence[Rollout]) -> list[list[StepExamples]]:
        rl, data = self.config.rl, list[list[StepExamples]]()
        for (episode, _), advantages in zip(group, self.advantages(group), strict=True):
            rejected = metrics.rejections(episode, self.harness.env)
            advantages = [
                a - rl.invalid_cost * r for a, r in zip(advantages, rejected, strict=True)
            ]
            if any(advantages) or not rl.skip_ties:
                steps = zip(self.examples.actions(episode), episode.steps, advantages, strict=True)
                data.append([[_reinforced(e, a, step.log_probs)] for (e,), step, a in steps])
        return data


def _reinforced(example: Example, advantage: float, log_probs: Sequence[float] | None) -> Example:
    return example._replace(term="action", teacher_prompt=(), value=advantage, tags=log_probs)
