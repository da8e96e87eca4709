"""All that a stream has taught, and how one more episode changes it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from comap_jax.core.skills.embedding import Vector, dot
from comap_jax.core.skills.summaries import Summary
from comap_jax.methods.proplay.config import ProPlayConfig
from comap_jax.methods.proplay.graph import Graph, Procedure


class Induction(NamedTuple):
    """What the model made of an episode that earned a reward."""

    procedures: list[Procedure]
    trace: list[str]
    """The names of those that the episode followed."""
    unread: str | None = None
    """The reply, if it held no procedure."""


class Memory(msgspec.Struct):
    """It changes only through `refine`, which asks no model. So a stream can be replayed."""

    embedder: str
    """The fingerprint of the model behind its vectors."""
    embedder_revision: str | None = None
    """That model's commit, if it is on the hub."""
    episodes: int = 0
    graph: Graph = msgspec.field(default_factory=Graph)
    successes: list[Summary] = []
    """Of every episode that earned any reward."""
    failures: list[Summary] = []
    """Of every episode with failed steps. An episode may be in both."""

    def refine(
        self,
        summary: Summary,
        plan: Sequence[Procedure],
        induction: Induction | None,
        settings: ProPlayConfig,
    ) -> list[int]:
        """Returns the path that the episode is taken to have followed."""
        self.episodes += 1
        if summary.failed:
            self.failures.append(summary)
        if summary.reward > 0:
            self.successes.append(summary)

        graph, path = self.graph, []
        if induction:
            graph.merge(induction.procedures, settings.merge_similarity)
            path = [n for n in dict.fromkeys(map(graph.named, induction.trace)) if n is not None]
        if len(path) < 2:
            nodes = (graph.resolve(step, settings.plan_similarity) for step in plan)
            path = [node for node, _ in itertools.groupby(n for n in nodes if n is not None)]
        if summary.fatal:
            path = path[:-1]
        if settings.transitions:
            graph.reinforce(path, summary.vector, summary.reward)
        return path


def most_similar(summaries: Sequence[Summary], task: Vector, threshold: float) -> list[Summary]:
    """Returns those whose task is at least so like this one: nearest first, then newest."""
    ranked = sorted(((dot(task, s.vector), i) for i, s in enumerate(summaries)), reverse=True)
    return [summaries[i] for likeness, i in ranked if likeness >= threshold]
