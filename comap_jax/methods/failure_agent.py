"""The failure agent (arXiv 2511.22254)."""

import itertools
from collections.abc import Sequence

from comap_jax.core import POLICY, NonNegativeFloat, RoleParams, Section, Sections
from comap_jax.methods.eto import Eto, Graded, Pair

FAILURE_AGENT = "failure_agent"


class FailureAgentConfig(Section):
    """The loss weights of imitation, and of preferences between two failures."""

    imitation_weight: NonNegativeFloat = 1.0  #: Weight of imitating the round's demonstrations
    failure_weight: NonNegativeFloat = 0.5  #: The policy's weight for a pair of two failures


class FailureAgent(Eto):
    """ETO with a second agent, which learns from failures alone to give hard negatives."""

    sections: Sections = {"failure_agent": FailureAgentConfig, "eto": Section}
    policy_copies = (FAILURE_AGENT,)

    def train_round(self, number: int, params: RoleParams) -> RoleParams:
        settings, tasks = self.config.failure_agent, self.tasks
        own = self.failures("rollouts", params[POLICY], tasks)
        theirs = self.failures("failure_rollouts", params[FAILURE_AGENT], tasks)
        failer = self.prefer(
            FAILURE_AGENT, number, params[FAILURE_AGENT], ranked(own + theirs), 0.0
        )

        near_misses = self.failures("near_misses", failer, tasks)
        pairs = self.against_demonstrations(own + near_misses)
        if settings.failure_weight:
            pairs += ranked(own + near_misses, settings.failure_weight)
        target = self.prefer("policy", number, params[POLICY], pairs, settings.imitation_weight)
        return {POLICY: target, FAILURE_AGENT: failer}


def ranked(failures: Sequence[Graded], weight: float = 1.0) -> list[Pair]:
    """For each task, the failure that got furthest over the one that got least far."""
    pairs, ordered = [], sorted(failures, key=lambda each: (each.episode.task_id, each.progress))
    for _, group in itertools.groupby(ordered, lambda each: each.episode.task_id):
        worst, *others = group
        if others and others[-1].progress > worst.progress:
            pairs.append(Pair(others[-1].episode, worst.episode, weight))
    return pairs
