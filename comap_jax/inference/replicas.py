"""Several engines, each with its own devices and its own copy of the weights, as one."""

import concurrent.futures
import dataclasses
from collections.abc import Sequence

import jax

from comap_jax.inference import cache
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Costs, Generate, Reply
from comap_jax.model.transformer import Transformer
from comap_jax.types import Params

_ROOM = 0.75  # Of a device's memory. The rest is for steps, and for roles that do not play.


def most_that_fit(
    model: Transformer,
    frozen: Params,
    roles: Sequence[Params],
    sizes: Capacity,
    devices: tuple[int, int],
    memory: float,
) -> int:
    """Replicas on a host, given the devices of the whole run and of a host, and one's bytes."""
    (everywhere, here), held = devices, [frozen, *roles]
    caches = cache.shapes(model, cache.Blocks, sizes.slots, sizes.length, None)
    each = _bytes([jax.eval_shape(model.lay_out, x) for x in held]) + len(roles) * _bytes(caches)
    room = here * (_ROOM * memory - _bytes(held) / everywhere)
    return max(n for n in range(1, here + 1) if here % n == 0 and (n == 1 or n * each <= room))


def _bytes(tree: object) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


class Replicas:
    """Deals slots out in turn. Engines advance in step, so no batch depends on a clock."""

    def __init__(self, engines: Sequence[Engine], costs: Costs) -> None:
        each = engines[0].capacity
        self.capacity = dataclasses.replace(each, slots=each.slots * len(engines))
        self.costs, self._engines = costs, engines

    @property
    def busy(self) -> bool:
        return any(engine.busy for engine in self._engines)

    @property
    def has_full_batch(self) -> bool:
        return all(engine.has_full_batch for engine in self._engines)

    def submit(self, slot: int, request: Generate, seed: int) -> None:
        own, index = divmod(slot, len(self._engines))
        self._engines[index].submit(own, request, seed)

    def advance(self) -> list[tuple[int, Reply]]:
        """Each engine needs a thread: on a GPU, the caller of a loop waits for all its turns."""
        count, replies = len(self._engines), []
        with concurrent.futures.ThreadPoolExecutor(count) as threads:
            batches = {i: threads.submit(e.advance) for i, e in enumerate(self._engines) if e.busy}
        for index, batch in batches.items():
            replies += [(own * count + index, reply) for own, reply in batch.result()]
            engine = self._engines[index]
            self.costs.add(engine.costs)
            engine.costs = Costs()
        return replies
