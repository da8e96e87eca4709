"""Games that refuse all that an agent must do without."""

import dataclasses
import random

from comap_jax.envs import Game


class Tampered(Game):
    """A game with no expert and no list of actions. It may refuse forks, and lie about rewards."""

    rng = random.Random(0)

    def __init__(self, game, forks=False, lies=False):
        self.game, self.forks, self.lies, self.observation = game, forks, lies, game.observation

    def step(self, action):
        noise = {"reward": self.rng.gauss(), "success": self.rng.random() < 0.5}
        return dataclasses.replace(self.game.step(action), **noise if self.lies else {})

    def fork(self):
        if not self.forks:
            raise SystemExit("forked")
        return Tampered(self.game.fork(), self.forks, self.lies)

    def admissible_actions(self):
        raise SystemExit("listed the admissible actions")

    def expert_action(self):
        raise SystemExit("asked the expert")


def tamper(env, **options):
    """The refusals are `SystemExit`s, which no handler of a game's faults would take for one."""
    start = env.start
    env.start = lambda task: Tampered(start(task), **options)
