"""What lets people watch a run: its trackers, its outlook, and some of its training episodes."""

import contextlib
import hashlib
import heapq
import random
from collections.abc import Iterator, Sequence

from comap_jax import storage
from comap_jax.core.method import Method
from comap_jax.core.watching import SAMPLE_SIZE
from comap_jax.data.episodes import Episode
from comap_jax.errors import shortened
from comap_jax.evaluation import browser, trackers
from comap_jax.evaluation.settings import public_settings
from comap_jax.training import hosts
from comap_jax.types import Record
from comap_jax.workdir import Workdir


@contextlib.contextmanager
def watching(
    method: Method, workdir: Workdir, started: str, demonstration_steps: int
) -> Iterator[list[trackers.Curves]]:
    """Yields this host's trackers. They and the status go on from the finished stages."""
    config, status = method.config, method.harness.status
    status.stages, status.last_evaluation = method.stages(config), _last_evaluation(method)
    if not hosts.is_primary():
        yield []
        return
    rows = workdir.read_metrics()
    status.updates = max((row.get(trackers.UPDATES, 0) for row in rows), default=0)
    # The id follows from the path, so that no stored run can write into another's.
    identity = ascii((started, str(storage.absolute(workdir.path))))
    run = trackers.TrackedRun(
        hashlib.sha256(identity.encode()).hexdigest()[:16],
        f"{config.method.name} on {config.env.name}, seed {config.seed}",
        public_settings(workdir.read_manifest()) | {"demonstration_steps": demonstration_steps},
    )
    with contextlib.ExitStack() as stack:
        names = config.trackers or ()
        yield [stack.enter_context(trackers.tracking(name, run, workdir)) for name in names]


class TrainingSample:
    """An even sample, of a bounded size, of the episodes that it is offered."""

    def __init__(self, seed: int) -> None:
        self._rng, self._kept = random.Random(seed), list[tuple[float, Episode]]()

    def offer(self, episodes: Sequence[Episode]) -> None:
        drawn = [*self._kept, *((self._rng.random(), episode) for episode in episodes)]
        self._kept = heapq.nsmallest(SAMPLE_SIZE, drawn, key=lambda pair: pair[0])

    def records(self) -> list[Record]:
        """Long texts lose their middles."""
        records = (_cut(episode.to_json()) for _, episode in self._kept)
        return [record | {"steps": list(map(_cut, record["steps"]))} for record in records]


def _cut(record: Record) -> Record:
    texts = {key: x for key, x in record.items() if isinstance(x, str)}
    return record | {key: shortened(x, browser.MAX_CHARACTERS) for key, x in texts.items()}


def _last_evaluation(method: Method) -> float:
    config, stages = method.config, method.stages(method.config)

    def size(split: str) -> int:
        count = len(method.harness.env.tasks(split))
        return min(count, config.eval.episodes_of(split) or count)

    first, last = (method.evaluated_splits(config, stages[i]) for i in (0, -1))
    if "tuning" not in first:
        return 0.0
    return sum(size(split) for split in last if split not in first) / max(size("tuning"), 1)
