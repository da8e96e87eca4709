"""Prints episodes of GEM's GuessTheNumber in which the hints are ignored.

They give a model with no pretraining its vocabulary and its first wins. The strategy it must learn.
"""

import json
import random

import comap_jax
from comap_jax.data.demonstrations import play_by
from comap_jax.data.episodes import Step

env = comap_jax.make_env("gym", game="gem:game:GuessTheNumber-v0-easy")
for task in env.tasks("train")[:2000]:
    guesses = iter(random.Random(task).sample(range(1, 11), 4))
    episode = play_by(env, task, 4, lambda _, left=guesses: Step(env.command(str(next(left))), ""))
    print(json.dumps(episode.to_json()))
