"""`--mode=eval`: evaluates a run's stage, by default its last, and adds to its results."""

import contextlib

from comap_jax.modes import report
from comap_jax.runner import inputs, loop, process, provenance
from comap_jax.schema import Config
from comap_jax.workdir import Workdir


def run(config: Config, workdir: Workdir, stage: str | None = None) -> None:
    began, stage = provenance.began(), workdir.finished_stage(stage)
    with contextlib.closing(inputs.open_env(config, config.eval.splits)) as env:
        inputs.check_unchanged(workdir, inputs.fingerprints(config, env, training=False))
        with process.locked_run(config, workdir) as is_primary:
            loop.evaluate(config, env, workdir, stage, began)
            if is_primary:
                report.run(workdir)
