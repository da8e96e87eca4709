"""`--mode=check`: a short trial of a config, to see what a whole run would meet and cost."""

from comap_jax.modes.check import findings, trial
from comap_jax.runner import imagination, inputs, process, stored
from comap_jax.schema import Config
from comap_jax.training import hosts


def run(config: Config) -> None:
    origin = stored.origin(config)
    with inputs.for_training(config) as env:
        inputs.read_demonstrations(config, env)
        process.prepare(config)
        with imagination.opened(config, env) as imagined:
            text = findings.describe(config, trial.run(config, env, origin, imagined))
    if hosts.is_primary():
        print(text)
