"""How far a run has come, and how long it still has to go, as its progress bars show it."""

import contextlib
import dataclasses
import re
import statistics
from collections.abc import Iterator, Sequence

from comap_jax.envs.bars import Bar
from comap_jax.evaluation.summary import duration
from comap_jax.training.stopwatch import COMPILATION, Seconds, Stopwatch

_TOO_EARLY = 0.05  # The first episodes of a batch end only when most of its work is done.


@dataclasses.dataclass
class Status:
    """The runner and the harness keep it up to date."""

    stopwatch: Stopwatch = dataclasses.field(default_factory=Stopwatch)
    stages: Sequence[str] = ()
    inherited: str | None = None
    """A stage that was only evaluated, and so says nothing of the others' length."""
    last_evaluation: float = 0.0
    """The episodes that only the last stage plays, as a multiple of those of `tuning`."""
    updates: int = 0
    success: str = ""
    """Of the latest episodes."""
    loss: str = ""
    _printed: dict[tuple[str, bool], float] = dataclasses.field(default_factory=dict)

    @contextlib.contextmanager
    def phase(self, stage: str, phase: str, total: int, unit: str, done: int = 0) -> Iterator[Bar]:
        """Times a phase and shows its bar. `done` was done before a resume."""
        before, self.loss = self.stopwatch.read().get(stage, {}).get(phase, 0.0), ""

        def note() -> str:
            seconds = self.stopwatch.read()
            spent, new = seconds.get(stage, {}).get(phase, 0.0) - before, bar.n - done
            left = max(spent, 0) * (total - bar.n) / new if new > _TOO_EARLY * total else 0.0
            return ", ".join(
                filter(None, (self.outlook(stage, seconds, left), self.success, self.loss))
            )

        bar = Bar(f"{stage}: {phase}", total, unit, note, self._printed)
        bar.n = done
        with self.stopwatch.timing(phase), bar if total else contextlib.nullcontext():
            yield bar

    def outlook(self, stage: str, seconds: Seconds, phase_left: float) -> str:
        """Names the stage's place, and the time left if each round is as long as earlier ones.

        Of a kind of stage that has not been run to its end, only a lower bound is known. So
        it is in the last evaluation, whose phases are named after their splits.
        """
        if stage not in self.stages:
            return ""
        place = self.stages.index(stage)
        took: dict[str, list[float]] = {}
        for name in self.stages[:place]:
            if name in seconds and name != self.inherited:
                took.setdefault(_kind(name), []).append(_working(seconds[name]))
        usual = {kind: statistics.fmean(each) for kind, each in took.items()}
        is_known = all(_kind(name) in usual for name in self.stages[place:])
        spent = _working(current := seconds.get(stage, {}))
        usual.setdefault(_kind(stage), spent + phase_left)
        splits = {name.partition("/")[0] for name in current if "/" in name}
        if stage == self.stages[-1] and splits - {"tuning"}:
            is_known, usual = False, {}

        watched = (_working(seconds.get(name, {}), "tuning/") for name in self.stages[:place])
        lengths = [usual.get(_kind(name), 0.0) for name in self.stages[place:]]
        lengths[-1] += self.last_evaluation * max(watched, default=0.0) * is_known
        left = max(lengths[0] - spent, phase_left) + sum(lengths[1:])
        text = f"stage {place + 1} of {len(self.stages)}"
        if left < 1:
            return text
        return f"{text}, {'about' if is_known else 'over'} {duration(left)} left"


def _kind(stage: str) -> str:
    return re.sub(r"_?\d+$", "", stage)


def _working(spent: dict[str, float], prefix: str = "") -> float:
    return sum(n for name, n in spent.items() if name != COMPILATION and name.startswith(prefix))
