"""Shows a run's metrics in its trackers, as one curve each.

`metrics.jsonl` is the record. A tracker's local files are written anew from it at every start, and
a server is sent only the points beyond those that it has.
"""

import contextlib
import importlib.util
import math
import re
import sys
from collections.abc import Iterable, Iterator

from comap_jax.errors import UserError, missing_extra, printable
from comap_jax.evaluation.trackers.tools import STEPS, TRACKERS, UPDATES, TrackedRun, Tracker
from comap_jax.types import Record
from comap_jax.workdir import Workdir

_PREFIXES = {UPDATES: "", STEPS: "by_steps/"}
_NOT_VALUES = "format_version", "step", UPDATES, STEPS


def require(names: Iterable[str]) -> None:
    """Refuses a tracker that is not installed, without importing it."""
    for name in names:
        if name != "tensorboard" and not importlib.util.find_spec(name):
            raise missing_extra(f"The tracker {name}", name)


class Curves:
    """Turns rows of metrics into points, and gives a tracker those that lead a curve onwards.

    A tracker that fails is left out until the run is resumed: training matters more.
    """

    def __init__(self, name: str, tracker: Tracker) -> None:
        self._name, self._tracker, self._has_failed = name, tracker, False
        self._reached: dict[str, int] = {}

    def add(self, row: Record) -> None:
        """A row of an earlier release has no place on the axes. Losses go by updates alone."""
        if self._has_failed or UPDATES not in row:
            return
        values = {
            _plain(f"{row['phase']}/{key}"): float(value)
            for key, value in row.items()
            if key not in _NOT_VALUES and isinstance(value, int | float) and math.isfinite(value)
        }
        with self._surviving():
            for axis in [UPDATES] if "loss" in row else _PREFIXES:
                named = {_PREFIXES[axis] + name: value for name, value in values.items()}
                for name in named.keys() - self._reached.keys():
                    self._reached[name] = self._tracker.reached(name, axis)
                if new := {k: x for k, x in named.items() if self._reached[k] < row[axis]}:
                    self._tracker.log(new, axis, row[axis])
                    self._reached |= dict.fromkeys(new, int(row[axis]))

    def close(self, finished: bool) -> None:
        with self._surviving():
            self._tracker.close(finished)

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each library has errors of its own.
            self._has_failed = True
            print(printable(f"warning: {self._name} is given up: {error}"), file=sys.stderr)


@contextlib.contextmanager
def tracking(name: str, run: TrackedRun, workdir: Workdir) -> Iterator[Curves]:
    """Yields a tracker's curves, which hold all that the workdir has logged so far."""
    with workdir.tracker_folder(name) as folder:
        try:
            curves = Curves(name, TRACKERS[name](run, folder))
        except OSError:
            raise
        except Exception as error:
            raise UserError(f"The tracker {name} cannot start: {error}") from error
        finished = False
        try:
            for row in workdir.read_metrics():
                curves.add(row)
            yield curves
            finished = True
        finally:
            curves.close(finished)


def _plain(name: str) -> str:
    """MLflow makes a path of a name."""
    return "/".join(re.sub(r"[^A-Za-z0-9_-]", "_", part) or "_" for part in name.split("/"))
