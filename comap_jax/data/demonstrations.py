"""Demonstrations by an environment's built-in expert."""

import random

from comap_jax.data.episodes import Episode, Step
from comap_jax.envs.base import Environment


def demonstrate(
    env: Environment, task: str, max_steps: int, noise: float = 0.0, seed: int = 0
) -> Episode:
    """Plays one task with the expert.

    A share `noise` of the actions is random, so that the policy sees mistakes being mended and
    the world model sees more than good play. Half of those are admissible. The others were
    admissible at some earlier step and are mostly not any more: the mistakes that agents make.
    """
    rng = random.Random(seed)
    game = env.start(task)
    opening, steps, reward = game.observation, [], 0.0
    earlier = []
    for _ in range(max_steps):
        if noise:
            earlier.append(game.fork())
        if is_random := rng.random() < noise:
            source = game if rng.random() < 0.5 else rng.choice(earlier)
            action = _any_verb(source.admissible_actions(), rng)
        else:
            action = game.expert_action()
        outcome = game.step(action)
        steps.append(Step(action, outcome.observation, random=is_random or None))
        reward += outcome.reward
        if outcome.done:
            break
    return Episode(task, outcome.success, reward, opening, tuple(steps))


def _any_verb(actions: list[str], rng: random.Random) -> str:
    """Picks a verb first: otherwise nearly every choice would be a move."""
    verb = rng.choice(sorted({action.split()[0] for action in actions}))
    return rng.choice([action for action in actions if action.split()[0] == verb])
