"""`--mode=train`: runs a config into a workdir, or resumes the run that it holds."""

from ml_collections import ConfigDict

from comap_jax.modes import inputs, process, report, trust
from comap_jax.workdir import Workdir


def run(config: ConfigDict, workdir: Workdir) -> None:
    workdir.check_usable(config)
    if config.init_from and not workdir.finished_stages():
        inputs.origin(config)
    with inputs.for_training(config) as env:
        trust.record(config)
        fingerprints = inputs.fingerprints(config, env, training=True)
        with process.taking_part(config, workdir) as leads:
            workdir.check_usable(config)  # Again: another run may have come and gone meanwhile.
            inputs.check_unchanged(workdir, fingerprints)
            from comap_jax.modes import runner

            runner.train(config, env, workdir, fingerprints)
            if leads:
                report.run(config, workdir)
