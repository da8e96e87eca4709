"""The floor that a learned policy must clear: admissible actions, chosen uniformly at random.

    python -m benchmarks.random_policy --config=webshop_cpu --split=test --config.env.data_dir=...

It plays the tasks that the config evaluates, under the same step limit.
"""

import argparse
import contextlib
import random
import statistics

from comap_jax.data.demonstrations import play_all, play_by, step_limit
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.tasks import fixed_subset, seed_of
from comap_jax.envs import Game
from comap_jax.evaluation.metrics import task_metrics
from comap_jax.main import subject_of
from comap_jax.runner import inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--split", default="tuning")
    parser.set_defaults(mode="train", workdir=None)
    args, rest = parser.parse_known_args()
    (config,) = subject_of(args, rest)

    def play(task: str) -> Episode:
        rng = random.Random(seed_of(config.seed, task))

        def choose(game: Game) -> Step:
            return Step(rng.choice(game.admissible_actions()), "")

        return play_by(env, task, step_limit(config, env), choose)

    with contextlib.closing(inputs.open_env(config, [args.split])) as env:
        tasks = fixed_subset(env.tasks(args.split), config.eval.max_episodes)
        episodes = play_all(env, play, tasks, "random policy")
    for name, value in task_metrics(episodes, env).items():
        print(f"{name}: {value}")
    error = statistics.stdev(episode.reward for episode in episodes) / len(episodes) ** 0.5
    print(f"standard error of mean_reward: {error}")


if __name__ == "__main__":
    main()
