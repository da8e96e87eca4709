"""`--mode=check`: a short trial of a config, to see what a whole run would meet and cost."""

from ml_collections import ConfigDict

from comap_jax.modes import inputs, process


def run(config: ConfigDict) -> None:
    inputs.model_folder(config)
    origin = inputs.origin(config) if config.init_from else None
    env = inputs.open_env(config, [*config.eval.splits, "tuning", "train"])
    inputs.read_demonstrations(config)
    process.prepare(config)
    import jax

    from comap_jax.modes.trial import findings, measure

    trial = measure.run(config, env, origin)
    if jax.process_index() == 0:
        print(findings.describe(config, trial))
