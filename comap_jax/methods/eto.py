"""Exploration-based trajectory optimisation (arXiv 2403.02502)."""

import dataclasses
import random
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from comap_jax.core import (
    POLICY,
    Config,
    Episode,
    Example,
    FitConfig,
    Harness,
    IterativeMethod,
    ModelOutputs,
    NonNegativeFloat,
    Params,
    PositiveFloat,
    PositiveInt,
    RoleLoss,
    RoleParams,
    Scalar,
    Section,
    Sections,
    StepExamples,
    UserError,
    metrics,
)
from comap_jax.data.batches import Weights

PerPair = Float[Array, " pairs"]
_HARD = 0.6  # The progress from which a failure is a near miss.


class DpoConfig(FitConfig):
    """The rounds of exploration and direct preference optimisation, and each round's beta."""

    batch_size: PositiveInt = 32  #: Pairs of episodes, or imitated demonstrations, per update
    learning_rate: PositiveFloat = 1e-6  #: Peak learning rate of the first round
    rounds: PositiveInt = 3  #: Stages, each of which renews the reference
    tasks: PositiveInt = 3119  #: Most demonstrated tasks that a round plays
    samples: PositiveInt = 1  #: Rollouts of a task by each agent
    beta: PositiveFloat = 0.1  #: DPO's beta in the first round
    later_beta: PositiveFloat = 0.5  #: DPO's beta in later rounds
    later_rate: PositiveFloat = 0.5  #: Later rounds' share of the learning rate


class EtoConfig(Section):
    """The weight of an imitation term beside ETO's preference loss."""

    imitation_weight: NonNegativeFloat = 0.0  #: Weight of imitating the round's demonstrations


class Sums(NamedTuple):
    """A microbatch's part of each pair's DPO margin and weight."""

    margins: PerPair
    """beta log pi / reference of the preferred episode, less that of the other."""
    weights: PerPair


@dataclasses.dataclass(frozen=True)
class DpoLoss:
    """-log sigmoid(margin), a weighted mean over pairs, plus some imitation.

    An update holds up to `pairs` pairs, or episodes to imitate. An example's `value` is beta in the
    preferred episode and -beta in the other. The teacher is the reference.
    """

    pairs: int
    imitation_weight: float = 0.0
    terms: ClassVar = ("preference", "imitation")
    dropout: ClassVar = False  # Both passes of an update must agree.

    def sums(self, outputs: ModelOutputs) -> Sums:
        ratios = outputs.log_probs("preference") - outputs.log_probs("preference", of_teacher=True)
        weights = outputs.batch.weights["preference"]
        return Sums(
            self._by_pair(outputs, outputs.values * ratios), self._by_pair(outputs, weights)
        )

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, dict[str, Scalar]]:
        margins, weights = outputs.totals
        own = self._by_pair(outputs, outputs.values * outputs.log_probs("preference"))
        slopes = -jax.nn.sigmoid(-margins)
        # Its value is 0, and its gradient is this microbatch's share of the loss's.
        pull = jnp.sum(weights * slopes * (own - jax.lax.stop_gradient(own)))

        shares = self._by_pair(outputs, outputs.batch.weights["preference"])
        terms = {
            "preference": jnp.sum(shares * -jax.nn.log_sigmoid(margins)),
            "preferred_share": jnp.sum(shares * (margins > 0)),
        }
        if not self.imitation_weight:
            return terms["preference"] + pull, terms
        terms |= outputs.nll("imitation")
        return terms["preference"] + pull + self.imitation_weight * terms["imitation"], terms

    def _by_pair(self, outputs: ModelOutputs, x: Weights) -> PerPair:
        of_pair = outputs.tags[..., None] == jnp.arange(self.pairs)
        return jnp.sum(x[..., None] * of_pair, axis=(0, 1))


class Graded(NamedTuple):
    """A lost episode, with the environment's measure of how far it got."""

    episode: Episode
    progress: float


class Pair(NamedTuple):
    """Two episodes of one task, the better one first, and their weight in the DPO loss."""

    preferred: Episode
    other: Episode
    weight: float = 1.0


class Eto(IterativeMethod):
    """The policy plays the demonstrated tasks, and learns to prefer those plays to its failures."""

    sections: Sections = {"dpo": DpoConfig, "eto": EtoConfig}

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        train = set(harness.env.tasks("train") if harness.demonstrations else ())
        usable = [e for e in harness.imitable if e.task_id in train and e.reward > 0]
        if harness.demonstrations and not usable:
            raise UserError(
                f"{self.config.method.name} plays the tasks of demonstrations. But none with "
                f"a reward above 0 has the `task_id` of a training task, such as {min(train)!r}."
            )
        usable.sort(key=lambda e: (e.task_id, e.reward, -len(e.steps)))
        self.best = {episode.task_id: episode for episode in usable}

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        return dict.fromkeys(cls.roles(config), RoleLoss(DpoLoss(config.dpo.batch_size, 1.0), True))

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return ["reward", "hidden progress"]

    def train_round(self, number: int, params: RoleParams) -> RoleParams:
        failures = self.failures("rollouts", params[POLICY], self.tasks)
        pairs, imitation = self.against_demonstrations(failures), self.config.eto.imitation_weight
        return {POLICY: self.prefer("policy", number, params[POLICY], pairs, imitation)}

    @property
    def tasks(self) -> list[str]:
        """The tasks of this round."""
        count = min(self.config.dpo.tasks, len(self.best))
        return sorted(random.Random(self.harness.seed("tasks")).sample(list(self.best), count))

    def failures(self, phase: str, weights: Params, tasks: Sequence[str]) -> list[Graded]:
        """Plays the tasks, and returns the episodes that were lost."""
        h = self.harness
        # The phase is in the sample's number, or two agents with equal weights would play alike.
        games = [(task, h.seed(phase, n)) for task in tasks for n in range(self.config.dpo.samples)]
        episodes = self.collect(phase, {POLICY: weights}, games)
        lost = [Graded(e, h.env.progress(e)) for e in episodes if not e.success]
        row = {f"{phase}_success_rate": metrics.mean(e.success for e in episodes)}
        if lost:
            row[f"{phase}_failure_progress"] = metrics.mean(each.progress for each in lost)
            row[f"{phase}_hard_share"] = metrics.mean(each.progress >= _HARD for each in lost)
        h.log({"phase": "experience", **row})
        return lost

    def against_demonstrations(self, failures: Sequence[Graded]) -> list[Pair]:
        pairs = (Pair(self.best[e.task_id], e) for e, _ in failures)
        return [pair for pair in pairs if pair.preferred.reward > pair.other.reward]

    def prefer(
        self, phase: str, number: int, weights: Params, pairs: Sequence[Pair], imitation: float
    ) -> Params:
        """Runs DPO, with the weights as the round finds them as its reference.

        All of the round's demonstrations are imitated, if any. Those of lost tasks alone would be
        a biased sample: whatever the policy guesses, they show something else.
        """
        h, dpo = self.harness, self.config.dpo
        h.log({"phase": "experience", f"{phase}_pairs": len(pairs)})
        beta, share = (dpo.beta, 1) if number == 1 else (dpo.later_beta, dpo.later_rate)
        data = [[self.pair_examples(pair, beta)] for pair in pairs]
        if imitation and pairs:
            data += [[shown] for task in self.tasks if (shown := self.scored(self.best[task]))]
        settings = FitConfig(dpo.epochs, dpo.batch_size, share * dpo.learning_rate)
        return h.fit(phase, weights, data, DpoLoss(dpo.batch_size, imitation), settings, weights)

    def scored(self, episode: Episode) -> list[Example]:
        """Only the agent's own tokens count, and not a demonstration's random steps."""
        return [example for (example,) in self.examples.actions(episode)]

    def pair_examples(self, pair: Pair, beta: float) -> StepExamples:
        preferred, other = self.scored(pair.preferred), self.scored(pair.other)
        weight = pair.weight / sum(len(e.target) for e in preferred + other)

        def signed(e: Example, value: float) -> Example:
            weights = [weight] * len(e.target)
            return e._replace(term="preference", weights=weights, teacher_prompt=(), value=value)

        return [*(signed(e, beta) for e in preferred), *(signed(e, -beta) for e in other)]
