"""Where each kind of object is usually found, counted over training games."""

import collections
import functools
from collections.abc import Callable, Iterable

from comap_jax.envs.rooms.scene import Scene, kind_of


class Priors:
    """Ranks receptacles by the chance of a find per step spent on them."""

    def __init__(self, scenes: Callable[[], Iterable[Scene]]) -> None:
        """`scenes` is called at the first query, so that a game without the expert is free."""
        self._scenes = scenes

    def search_order(self, target: str, receptacles: Iterable[str]) -> tuple[str, ...]:
        """Sorts receptacles for a search for `target`: kind by kind, each kind from number 1 up."""
        yields = self._yields.get(target, {})

        def rank(name: str) -> tuple[float, str, float]:
            kind, number = name.split(" ")
            return -yields.get(kind, 0.0), kind, float(number)  # `int` refuses long ones.

        return tuple(sorted(receptacles, key=rank))

    @functools.cached_property
    def _yields(self) -> dict[str, dict[str, float]]:
        """Finds per step, by kind of object and of receptacle, in rooms that hold the object."""
        finds: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        steps: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for scene in self._scenes():
            cost: collections.Counter[str] = collections.Counter()
            present = set()
            for name, receptacle in scene.receptacles.items():
                cost[kind_of(name)] += 2 if receptacle.openable else 1
                for target in set(map(kind_of, scene.contents[name])):
                    finds[target][kind_of(name)] += 1
                    present.add(target)
            for target in present:
                steps[target].update(cost)
        return {
            target: {kind: count / steps[target][kind] for kind, count in counts.items()}
            for target, counts in finds.items()
        }
