"""Runs a method's real stages and evaluations on the trial's harness."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from comap_jax.config import resolve
from comap_jax.core import Config, Environment, Episode, PromptBuilder
from comap_jax.data.tasks import fixed_subset
from comap_jax.modes.check import meters
from comap_jax.modes.check.harness import Measurements, TrialHarness, batch_size
from comap_jax.runner import build, loop
from comap_jax.runner.recorder import Imagination
from comap_jax.runner.stored import Origin
from comap_jax.training.stopwatch import Compilation

_FEW = 64  # Demonstrations.
_FOR_A_VOCABULARY = 1000  # With fewer, a preset would have to spell out common names.


class Trial(NamedTuple):
    """A short run of a method's stages, from which the findings and the projection are drawn."""

    prompts: PromptBuilder
    demonstrations: Sequence[Episode]
    episodes: list[Episode]
    """Those of the last evaluation."""
    found: Measurements
    lengths: dict[str, float]
    """The steps of an episode, under each assumption of the projection."""
    start_seconds: float
    """The time to get all the demonstrations and load the model."""
    memory: meters.Memory
    devices: list[jax.Device]


def run(
    config: Config, env: Environment, origin: Origin | None, imagined: Imagination | None = None
) -> Trial:
    """Evaluations play training tasks, as many as their splits hold."""
    earlier = origin.workdir if origin else None
    checkpoint = build.locate_model(config, earlier)
    shown, total, start_seconds = _some_demonstrations(config, env)
    found, began = Measurements(Compilation()), time.monotonic()
    tasks = env.tasks("train") or env.tasks(config.eval.splits[0])

    def new_harness(*arguments: Any) -> TrialHarness:
        """Its demonstrations repeat one batch, as the results of annotating them will."""
        h = TrialHarness(*arguments, found=found)
        batch = itertools.islice(itertools.cycle(h.imitable), batch_size(h))
        repeated = zip(range(total), itertools.cycle(batch), itertools.cycle(tasks))
        stand_ins = [
            e if i < min(batch_size(h), len(h.imitable)) else dataclasses.replace(e, task_id=task)
            for i, e, task in repeated
        ]
        return dataclasses.replace(h, demonstrations=stand_ins)

    with found.compilation.watching():
        method, params, _ = build.build_method(config, env, checkpoint, earlier, shown, new_harness)
        build.check_prompts(method)
        params, stages = loop.restore(method, params, origin), loop.remaining_stages(method, origin)
        start_seconds += time.monotonic() - began - found.compilation.seconds
        inherited = [origin.start.stage] if origin and origin.start.counts_as_finished else []
        for stage in *inherited, *stages:
            method.harness.stage = stage
            with method.harness.playing(imagined.env if imagined else env):
                params = method.train(stage, params) if stage in stages else params
            for split in method.evaluated_splits(config, stage):
                count = len(fixed_subset(env.tasks(split), config.eval.episodes_of(split)))
                _, episodes = method.evaluate(params, split, tasks[:count])

    lengths = {"to the step limit": float(method.harness.max_steps)}
    if imitated := [n for e in shown if (n := sum(not step.random for step in e.steps))]:
        lengths = {"as the expert's": statistics.fmean(imitated), **lengths}
    played = [e for e in episodes[: batch_size(method.harness)] if e.steps]
    shown, memory = shown[:_FOR_A_VOCABULARY], meters.peak_memory()
    return Trial(
        method.prompts, shown, played, found, lengths, start_seconds, memory, jax.devices()
    )


def _some_demonstrations(config: Config, env: Environment) -> tuple[list[Episode], int, float]:
    """Returns a few, how many the run would have, and the seconds that those would take."""
    few = _FOR_A_VOCABULARY if config.model.from_scratch else _FEW
    fewer = resolve(config, {"data.episodes": min(config.data.episodes, few)})
    began = time.monotonic()
    episodes = build.load_demonstrations(fewer, env)
    total = config.data.episodes if config.data.demonstrations == "expert" else len(episodes)
    return episodes, total, (time.monotonic() - began) * total / (len(episodes) or total or 1)
