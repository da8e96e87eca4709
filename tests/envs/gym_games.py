"""Small games in other libraries' interfaces."""

import random

import gymnasium
import numpy as np


class Dice(gymnasium.Env):
    """It draws from all three generators that a game may use."""

    observation_space = gymnasium.spaces.Text(99, charset="0123456789 RolInvaidct.")
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, goal=6):
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random.seed(seed)
        np.random.seed(seed)
        self.total = 0
        return "Roll.", {}

    def step(self, action):
        rolls = random.randrange(99), np.random.randint(99), self.np_random.integers(99)
        self.total += action
        won = self.total == self.goal
        return " ".join(map(str, rolls)), float(won), won, False, {}


gymnasium.register("Dice-v0", Dice)
_SHARED = Dice()


def shared():
    return _SHARED
