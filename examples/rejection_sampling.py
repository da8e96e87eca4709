"""A method of your own, in one file. From this folder:

python -m comap_jax.main --config=smoke --workdir=runs/own \\
    --config.method.name=rejection_sampling:RejectionSampling --config.rejection_sampling.rounds=1
"""

from comap_jax.core import FitConfig, IterativeMethod, NllLoss, PositiveInt


class Config(FitConfig):  # It brings epochs, batch_size and learning_rate.
    rounds: PositiveInt = 3
    episodes: PositiveInt = 1000


class RejectionSampling(IterativeMethod):
    """After an SFT warm start, each round imitates the policy's own successful episodes."""

    sections = {"rejection_sampling": Config}

    def train_round(self, number, params):
        cfg = self.config.rejection_sampling
        episodes = self.collect("rollouts", params, self.harness.training_tasks(cfg.episodes))
        data = [self.examples.actions(e) for e in episodes if e.success]
        return {"policy": self.harness.fit("policy", params["policy"], data, NllLoss(), cfg)}
