"""What a run of `comap_search` would win with no world model, and with a perfect one.

    python -m benchmarks.ceiling runs/sokoban --stage=warm_start --split=tuning

For the floor, the agent tries its candidates in the policy's order. For the ceiling it searches the
true simulator, with the run's policy and value. That forks the game, which must be deterministic,
so the score is a bound and no result.
"""

import argparse
import contextlib
import dataclasses

from comap_jax.core import (
    Act,
    Episode,
    Fork,
    Generate,
    History,
    Program,
    Response,
    Tokens,
    run_episode,
)
from comap_jax.data.tasks import fixed_subset
from comap_jax.envs import Game
from comap_jax.evaluation.metrics import task_metrics
from comap_jax.methods.comap_search import ComapSearch
from comap_jax.methods.comap_search.world_model import (
    Estimate,
    OutcomeModel,
    Prediction,
    ValueModel,
)
from comap_jax.runner import inputs, loop, process, stored
from comap_jax.types import Record, RoleParams
from comap_jax.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class Simulator(OutcomeModel):
    """Answers each step from a fork. A history that it has not made is the real game's."""

    games: dict[Tokens, Game] = dataclasses.field(default_factory=dict)

    def step(self, history: History, action: Response) -> Program[Prediction]:
        if history.tokens not in self.games:
            self.games[history.tokens] = yield Fork()
        game = yield Fork(self.games[history.tokens])
        outcome = yield Act(action.action, game)
        state = self.prompts.encode_observation(outcome.observation)
        after = self.prompts.append(history, action.tokens, state)
        if self.games.setdefault(after.tokens, game) is not game:
            game.close()
        role, prompt = self.prompt(history, action.tokens)
        reply = yield Generate(role, prompt + self._closed(state), 1, probe=self.heads)
        rejected = self.prompts.env.is_rejection(outcome.observation)
        value = Estimate.read(reply.probed).value
        estimate = Estimate(rejected, outcome.done, outcome.success, value, outcome.reward)
        return Prediction(state, after, estimate, confidence=1.0)


class Blind(ValueModel):
    """Expects the same of every step."""

    def step(self, history: History, action: Response) -> Program[Prediction]:
        yield from ()
        return Prediction((), history, Estimate(0.0, 0.0, 0.0, 1.0, 0.0), confidence=-1.0)


def measure(method: ComapSearch, params: RoleParams, split: str, perfect: bool = True) -> Record:
    h = method.harness

    def play(task: str, observation: str) -> Program[Episode]:
        simulator = Simulator(method.prompts)
        model = simulator if perfect else Blind(method.prompts)
        agent = dataclasses.replace(method.agent(observation), world_model=model)
        try:
            return (yield from run_episode(agent, task, observation, h.max_steps))
        finally:
            for game in simulator.games.values():
                game.close()

    tasks = fixed_subset(h.env.tasks(split), method.config.eval.episodes_of(split))
    samples = [(task, 0) for task in tasks]
    return task_metrics(h.rollout("ceiling", params, samples, play, Episode, perfect), h.env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Workdir)
    parser.add_argument("--stage")
    parser.add_argument("--split", default="tuning")
    args = parser.parse_args()
    config = stored.stored_config(args.workdir, {})
    process.prepare(config)
    with contextlib.closing(inputs.open_env(config, [args.split])) as env:
        stage = args.workdir.chosen_stage(args.stage)
        method, params = loop.reopen(config, env, args.workdir, stage)
        if not isinstance(method, ComapSearch):
            parser.error(f"That is a run of {config.method.name}, not of comap_search.")
        for name, perfect in ("floor", False), ("ceiling", True):
            print(f"{name}: {measure(method, params, args.split, perfect)['success_rate']:.3f}")


if __name__ == "__main__":
    main()
