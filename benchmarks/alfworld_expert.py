"""Measures the searching expert on every split: from the start, and after random actions.

python -m benchmarks.alfworld_expert [--env household]
"""

import argparse
import random
import time

from comap_jax.envs import ENVIRONMENTS, Environment, Game, make_env
from comap_jax.errors import UserError

RANDOM_STEPS = 10
MOST_GAMES = 4000  # Per split. Only household's train split has more.


def steps_to_win(game: Game, limit: int) -> int | None:
    for step in range(1, limit + 1):
        if game.step(game.expert_action()).success:
            return step
    return None


def wandered(game: Game, rng: random.Random) -> Game:
    for _ in range(RANDOM_STEPS):
        game.step(rng.choice(game.admissible_actions()))
    return game


def measure(env: Environment, split: str) -> str:
    """Returns one row of the table."""
    began = time.process_time()
    env.check(split)
    loading = time.process_time() - began
    tasks = env.tasks(split)[:MOST_GAMES]
    env.start(tasks[0]).expert_action()  # The first query counts the priors.

    began = time.process_time()
    fresh = [steps_to_win(env.start(task), env.max_steps) for task in tasks]
    playing = time.process_time() - began
    steps = sum(count or env.max_steps for count in fresh)
    recovered = [
        steps_to_win(wandered(env.start(task), random.Random(task)), env.max_steps)
        for task in tasks
    ]

    def won(results: list[int | None]) -> str:
        return f"{1 - results.count(None) / len(results):.1%}"

    return (
        f"| {split} | {len(tasks)} | {won(fresh)} | {steps / len(tasks):.1f} | {won(recovered)} "
        f"| {playing / steps * 1e6:.0f} | {loading:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", choices=ENVIRONMENTS, default="alfworld")
    name = parser.parse_args().env
    try:
        env = make_env(name)
        print(
            f"| Split | Games | Won | Mean steps | Won after {RANDOM_STEPS} random steps "
            "| us per step | Seconds to check |\n|---|---|---|---|---|---|---|"
        )
        for split in env.splits:
            print(measure(env, split), flush=True)
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
