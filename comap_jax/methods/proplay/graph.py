"""The procedure graph: what can be done, what has followed what, and for which tasks that paid."""

import itertools
import math
from collections.abc import Sequence

import msgspec

from comap_jax.core.skills.embedding import Vector, dot, pack, unpack
from comap_jax.evaluation import metrics


class Procedure(msgspec.Struct, frozen=True):
    """As the model wrote it, with the vector of its name. A step of a plan has the same form."""

    name: str
    body: str
    vector: Vector


class Edge(msgspec.Struct):
    """A transition from one procedure to the next, with its uses and the rewards that it earned."""

    source: int
    target: int
    count: int
    reward: float
    """The sum over its `count` uses."""
    record: Vector
    """The sum, over its uses, of the reward times the task's vector."""

    def reliability(self, task: Vector) -> float:
        """How like the tasks that it earned its rewards in this one is, from 0 to 1."""
        if length := math.sqrt(dot(self.record, self.record)):
            return min(max(dot(task, self.record) / length, 0.0), 1.0)
        return self.reward / self.count


class Graph(msgspec.Struct):
    """A node's id is its index. Nothing is ever deleted."""

    nodes: list[Procedure] = []
    edges: list[Edge] = []

    def merge(self, procedures: Sequence[Procedure], threshold: float) -> None:
        """Each takes the place of the node whose name is most like its own, or becomes a new one.

        Pairs are made one to one: equal names first, and then the most similar.
        """
        pairs = sorted(
            (not same_name(new.name, old.name), -dot(new.vector, old.vector), i, node)
            for i, new in enumerate(procedures)
            for node, old in enumerate(self.nodes)
        )
        places: dict[int, int] = {}
        for differs, unlikeness, i, node in pairs:
            free = i not in places and node not in places.values()
            if free and (not differs or -unlikeness >= threshold):
                places[i] = node
        for i, procedure in enumerate(procedures):
            if i in places:
                self.nodes[places[i]] = procedure
            else:
                self.nodes.append(procedure)

    def named(self, name: str) -> int | None:
        return next((i for i, node in enumerate(self.nodes) if same_name(node.name, name)), None)

    def resolve(self, step: Procedure, threshold: float) -> int | None:
        """Returns the node of that name, or else the nearest one, if it is near enough."""
        if (node := self.named(step.name)) is not None or not self.nodes:
            return node
        likeness = [dot(step.vector, each.vector) for each in self.nodes]
        return likeness.index(max(likeness)) if max(likeness) >= threshold else None

    def reinforce(self, path: Sequence[int], task: Vector, reward: float) -> None:
        """Counts each transition of a path. `reward` runs from 0 to 1."""
        for source, target in itertools.pairwise(path):
            if not (edge := self._edge(source, target)):
                self.edges.append(edge := Edge(source, target, 0, 0.0, bytes(len(task))))
            edge.count += 1
            edge.reward += reward
            edge.record = pack(unpack(edge.record) + reward * unpack(task))

    def path_reliability(self, path: Sequence[int | None], task: Vector) -> float | None:
        """The mean over its transitions. One that the graph lacks counts as 0."""
        edges = itertools.starmap(self._edge, itertools.pairwise(path))
        return metrics.mean(edge.reliability(task) if edge else 0.0 for edge in edges)

    def by_relevance(self, task: Vector, reliability: bool) -> list[int]:
        """A node counts by how like the task its name is, or by its most reliable edge."""
        scores = [dot(task, node.vector) for node in self.nodes]
        for edge in self.edges if reliability else ():
            score = edge.reliability(task)
            for end in edge.source, edge.target:
                scores[end] = max(scores[end], score)
        return sorted(range(len(scores)), key=lambda node: -scores[node])

    def _edge(self, source: int | None, target: int | None) -> Edge | None:
        return next((e for e in self.edges if (e.source, e.target) == (source, target)), None)


def same_name(a: str, b: str) -> bool:
    return a.casefold() == b.casefold()
