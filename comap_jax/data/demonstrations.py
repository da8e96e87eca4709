"""Demonstrations by an environment's built-in expert."""

import concurrent.futures
import contextlib
import dataclasses
import random
import re
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from comap_jax.data.episodes import Episode, Step
from comap_jax.data.tasks import draw_tasks, seed_of
from comap_jax.envs.bars import Bar
from comap_jax.envs.base import Environment, Game
from comap_jax.errors import EnvFault, UserError
from comap_jax.schema import Config

Item = TypeVar("Item")
Result = TypeVar("Result")
REWARD_ALONE = "grpo, gigpo, self_imitation and comap_search"


def step_limit(config: Config, env: Environment) -> int:
    return config.env.max_steps or env.max_steps


def expert_demonstrations(config: Config, env: Environment) -> list[Episode]:
    """Plays `data.episodes` training tasks. The same config gives the same episodes."""
    if not env.has_expert:  # Only a run that learns nothing comes here without one.
        return []
    require_expert(config, env)
    data, limit = config.data, step_limit(config, env)
    draws = draw_tasks(env.tasks("train"), data.episodes, seed_of(config.seed, "demonstrations"))
    tasks = [(task, seed_of(config.seed, task, sample)) for task, sample in draws]
    return demonstrate_all(env, tasks, limit, data.noise, "demonstrations")


def demonstrate_all(
    env: Environment, tasks: Sequence[tuple[str, int]], max_steps: int, noise: float, title: str
) -> list[Episode]:
    """Plays each (task, seed) with the expert, and cuts an episode where the expert went astray.

    A task that meets a fault twice is named and left out. If that happens to more than a quarter,
    the fault is raised.
    """
    left_out: list[str] = []
    cut: list[str] = []

    def once(task: str, seed: int) -> Episode:
        episode = demonstrate(env, task, max_steps, noise, seed)
        if episode.success or (sound := env.sound_steps(episode)) == len(episode.steps):
            return episode
        if not sound:
            raise EnvFault("The expert has no first step for it.")
        steps = iter(episode.steps)
        episode = play_by(env, task, sound, lambda _: next(steps))  # For its reward up to there.
        cut.append(task)
        return episode

    def twice(draw: tuple[str, int]) -> Episode | None:
        with contextlib.suppress(EnvFault):
            return once(*draw)
        try:
            return once(*draw)
        except EnvFault as fault:
            left_out.append(task := draw[0])
            if len(left_out) > len(tasks) // 4:
                raise EnvFault(
                    f"{title}: more than a quarter of the tasks failed, the last {task}: {fault}"
                ) from fault
            Bar.write(f"{task} is left out: {fault}")
            return None

    episodes = list(filter(None, play_all(env, twice, tasks, title)))
    if left_out or cut:
        print(
            f"{title}: of {len(tasks)} episodes, {len(left_out)} left out and "
            f"{len(cut)} cut where the expert went astray.",
            file=sys.stderr,
        )
    return episodes


def require_expert(config: Config, env: Environment) -> None:
    """Refuses an environment that cannot play the demonstrations that `config` asks for."""
    if not env.has_expert:
        raise UserError(
            f"{env.name} has no expert. Give your own with data.demonstrations. Or set "
            "--config.data.demonstrations=none, and a pretrained model learns from reward alone, "
            f"as it can with {REWARD_ALONE}."
        )
    if config.data.noise and not env.lists_actions:
        raise UserError(f"{env.name} lists no admissible actions: set data.noise to 0.")


def replayable(episodes: Sequence[Episode], env: Environment) -> dict[str, Episode]:
    """For each training task, one of the user's demonstrations, a successful one if there is."""
    train = set(env.tasks("train"))
    usable = [e for e in episodes if e.task_id in train and e.steps and not e.steps[0].random]
    if not usable:
        reason = "The expert is not asked" if env.has_expert else f"{env.name} has no expert"
        raise UserError(
            f"{reason}, so demonstrations are replayed in its place. But none has "
            f"the `task_id` of a training task, such as {min(train)!r}."
        )
    return {e.task_id: e for e in sorted(usable, key=lambda e: (e.task_id, e.success))}


def demonstrate(
    env: Environment, task: str, max_steps: int, noise: float = 0.0, seed: int = 0
) -> Episode:
    """Plays one task with the expert.

    A share `noise` of the actions is random, so that the policy sees mistakes being mended and
    the world model sees more than good play. Half of those are admissible. The others were
    admissible at some earlier step and are mostly not any more: the mistakes that agents make.
    """
    rng, earlier = random.Random(seed), []

    def choose(game: Game) -> Step:
        if noise:
            earlier.append(forks.enter_context(contextlib.closing(game.fork())))
        if rng.random() >= noise:
            return Step(game.expert_action(), "")
        source = game if rng.random() < 0.5 else rng.choice(earlier)
        return Step(_any_verb(source.admissible_actions(), rng), "", random=True)

    with contextlib.ExitStack() as forks:
        return play_by(env, task, max_steps, choose)


def play_by(env: Environment, task: str, max_steps: int, choose: Callable[[Game], Step]) -> Episode:
    """Plays one task with no model. `choose` gives each step but for its observation."""
    with contextlib.closing(env.start(task)) as game:
        opening, steps, reward = game.observation, [], 0.0
        for _ in range(max_steps):
            step = choose(game)
            outcome = game.step(step.action)
            steps.append(dataclasses.replace(step, observation=outcome.observation))
            reward += outcome.reward
            if outcome.done:
                break
    return Episode(task, outcome.success, reward, opening, tuple(steps))


def play_all(
    env: Environment, play: Callable[[Item], Result], items: Sequence[Item], title: str
) -> list[Result]:
    """Maps `play` over `items`, on as many threads as `env` has workers, with a progress bar."""
    with concurrent.futures.ThreadPoolExecutor(env.workers or 1) as threads:
        results = threads.map(play, items) if env.workers else map(play, items)
        return list(Bar(title, len(items), "episodes").over(results))


def _any_verb(actions: list[str], rng: random.Random) -> str:
    """Picks a verb first: otherwise nearly every choice would be a move."""
    verbs = [re.split(r"[\s\[]", action)[0] for action in actions]
    verb = rng.choice(sorted(set(verbs)))
    return rng.choice([action for action, v in zip(actions, verbs, strict=True) if v == verb])
