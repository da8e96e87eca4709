"""`--mode=train`: runs a config into a workdir, or resumes the run that it holds."""

from comap_jax.evaluation import trackers
from comap_jax.modes import report
from comap_jax.runner import imagination, inputs, loop, process, provenance, stored, trust
from comap_jax.schema import Config
from comap_jax.workdir import Workdir


def run(config: Config, workdir: Workdir) -> None:
    began = provenance.began()
    stored.check_usable(workdir, config := stored.as_started(workdir, config))
    if not workdir.finished_stages():
        stored.origin(config)
    if not stored.is_finished(workdir):
        trackers.require(config.trackers or ())
    # An earlier release admitted other demonstrations. A finished run no longer reads them.
    is_settled = stored.is_finished(workdir) and not workdir.read_plan()
    with inputs.for_training(config) as env:
        trust.record(config.values)
        fingerprints = inputs.fingerprints(config, env, training=not is_settled)
        with process.locked_run(config, workdir) as is_primary:
            stored.check_usable(workdir, config)  # Another run may have come and gone meanwhile.
            inputs.check_unchanged(workdir, fingerprints)
            with imagination.opened(config, env, workdir) as imagined:
                loop.train(config, env, workdir, fingerprints, began, imagined)
            if is_primary:
                report.run(workdir)
