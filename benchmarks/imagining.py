"""What an imagined step costs a run of `comap_search`, at its budget and at ten times that.

    python -m benchmarks.imagining runs/sokoban_quickstart

Each episode takes one real step on a hard level, where most searches spend their whole budget. A
step's cost includes the policy's candidates for the state that it reaches.
"""

import argparse
import contextlib
import dataclasses
import time

import msgspec

from comap_jax.core import Episode, Program, RoleParams, run_episode
from comap_jax.methods.comap_search import ComapSearch
from comap_jax.runner import inputs, loop, process, stored
from comap_jax.workdir import Workdir


def measure(
    method: ComapSearch, params: RoleParams, tasks: list[str], budget: int
) -> tuple[int, float]:
    """Returns the steps that were imagined, and the seconds."""
    settings = msgspec.structs.replace(method.config.lookahead, budget=budget, episode_budget=None)

    def play(task: str, observation: str) -> Program[Episode]:
        agent = dataclasses.replace(method.agent(observation), settings=settings)
        return run_episode(agent, task, observation, 1)

    start, samples = time.perf_counter(), [(task, 0) for task in tasks]
    episodes = method.harness.rollout("search", method.acting(params), samples, play, Episode)
    return sum(e.steps[0].info["imagined_steps"] for e in episodes), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Workdir)
    parser.add_argument("--split", default="test_hard")
    parser.add_argument("--episodes", default=[32, 2], type=int, nargs="+")
    args = parser.parse_args()
    config = stored.stored_config(args.workdir, {})
    process.prepare(config)
    with contextlib.closing(inputs.open_env(config, [args.split])) as env:
        method, params = loop.reopen(config, env, args.workdir, args.workdir.chosen_stage(None))
        if not isinstance(method, ComapSearch):
            parser.error(f"That is a run of {config.method.name}, not of comap_search.")
        tasks, budget = list(env.tasks(args.split)[: max(args.episodes)]), config.lookahead.budget
        measure(method, params, tasks, budget)  # It compiles the steps, and makes the levels.
        for count in args.episodes:
            for each in budget, 10 * budget:
                steps, seconds = measure(method, params, tasks[:count], each)
                cost = f"{steps} imagined steps, {1000 * seconds / steps:.2f} ms each"
                print(f"{count} at once, budget {each}: {cost}", flush=True)


if __name__ == "__main__":
    main()
