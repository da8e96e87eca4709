"""Implicit world modelling (arXiv 2510.08558)."""

import collections
import contextlib
import dataclasses
import random
from collections.abc import Sequence
from typing import NamedTuple

from comap_jax.core import (
    POLICY,
    WORLD_MODEL,
    Act,
    Config,
    Episode,
    FitConfig,
    Fork,
    Harness,
    History,
    NllLoss,
    Policy,
    PositiveFloat,
    PositiveInt,
    Program,
    Record,
    RoleParams,
    Sections,
    Start,
    Step,
    StepExamples,
    UserError,
    step_in_fork,
)
from comap_jax.core.warm_start import state_room
from comap_jax.methods.sft import Sft


class IwmConfig(FitConfig):
    """The number of alternatives to each expert action, and the training on their outcomes."""

    epochs: PositiveInt = 2  #: Passes over the outcomes; imitation follows `warm_start.policy`
    learning_rate: PositiveFloat = 1e-5  #: Peak learning rate
    branches: PositiveInt = 8  #: Other actions that are tried in each of the expert's states


class Branched(NamedTuple):
    """A demonstration, and for each of its steps some other actions with their real outcomes."""

    episode: Episode
    branches: list[list[Step]]


class Iwm(Sft):
    """The policy's own weights learn what actions lead to, and then imitate."""

    sections: Sections = {"iwm": IwmConfig}

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        self.by_task: dict[str, list[Episode]] = collections.defaultdict(list)
        for episode in harness.demonstrations:
            self.by_task[episode.task_id].append(episode)
        if self.by_task and self.by_task.keys().isdisjoint(train := harness.env.tasks("train")):
            raise UserError(
                "iwm replays demonstrations to branch from them. But none has the `task_id` of a "
                f"training task, such as {min(train)!r}."
            )

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        return ["world_modelling", "imitation"]

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return ["forks", "admissible actions"]

    def reserve(self) -> int:
        return super().reserve() + state_room(self)

    def world_modelling(self, params: RoleParams) -> RoleParams:
        """The policy learns -log p(s' | s, a), for the expert's actions and for others."""
        h = self.harness
        tasks = [(task, 0) for task in h.env.tasks("train") if task in self.by_task]
        played = h.rollout("branches", params, tasks, self.replay, list[Branched], privileged=True)
        branched = [each for of_task in played for each in of_task]
        replayed = {episode.task_id for episode, _ in branched}
        others = [e for e in h.demonstrations if e.task_id not in replayed]
        branched += [Branched(episode, [[] for _ in episode.steps]) for episode in others]

        data = list(map(self.outcome_examples, branched))
        counts = {"outcomes": sum(map(len, data)), "unbranched_demonstrations": len(others)}
        h.log({"phase": "experience", **counts})
        return {POLICY: h.fit("world_model", params[POLICY], data, NllLoss(), self.config.iwm)}

    def imitation(self, params: RoleParams) -> RoleParams:
        """The very training that `sft` gets."""
        return self.warm_start(params)

    def replay(self, task: str, initial_observation: str) -> Program[list[Branched]]:
        """Branches from each demonstration of a task."""
        branched, rng = [], random.Random(self.harness.seed("branches", task))
        for i, demonstration in enumerate(self.by_task[task]):
            if i:
                initial_observation = yield Start(task)
            branched.append((yield from self.branch(demonstration, initial_observation, rng)))
        return branched

    def branch(
        self, demonstration: Episode, initial_observation: str, rng: random.Random
    ) -> Program[Branched]:
        """Every observation is the game's own, whatever the demonstration recorded."""
        history, steps, branches = self.prompts.start(initial_observation), [], []
        for step in demonstration.steps:
            tried = []
            if not step.random:
                for action in (yield from self.alternatives(history, step.action, rng)):
                    tried.append(Step(action, (yield from step_in_fork(action)).observation))
            outcome = yield Act(step.action)
            steps.append(dataclasses.replace(step, observation=outcome.observation))
            branches.append(tried)
            if outcome.done:
                break
            reply = self.prompts.encode_action(step.action, step.thought)
            history = self.prompts.extend(history, reply.tokens, outcome.observation)
        real = dataclasses.replace(
            demonstration, initial_observation=initial_observation, steps=tuple(steps)
        )
        return Branched(real, branches)

    def alternatives(self, history: History, expert: str, rng: random.Random) -> Program[list[str]]:
        """Admissible actions at random or, where the game lists none, the policy's own samples."""
        env, count = self.harness.env, self.config.iwm.branches
        if env.lists_actions:
            with contextlib.closing((yield Fork())) as game:
                actions = game.admissible_actions()
        else:
            policy, actions = Policy(self.prompts, temperature=1.0), []
            for _ in range(2 * count):
                actions.append((yield from policy.sample(history)).action)
        others = sorted(set(map(env.command, actions)) - {env.command(expert), ""})
        others = list(filter(self._fits, others))
        return rng.sample(others, min(count, len(others)))

    def outcome_examples(self, branched: Branched) -> list[StepExamples]:
        """One for each outcome. No action comes with a thought, which would mark the expert's."""
        encode = self.prompts.encode_action
        steps = zip(self.prompts.replay(branched.episode), branched.branches, strict=True)
        return [
            [self.examples.state(history, encode(step.action).tokens, step.observation)]
            for (history, _, taken), tried in steps
            for step in (taken, *tried)
        ]

    def held_out_losses(self, params: RoleParams, episodes: Sequence[Episode]) -> Record:
        """The policy is its own world model."""
        return super().held_out_losses({**params, WORLD_MODEL: params[POLICY]}, episodes)

    def _fits(self, action: str) -> bool:
        with contextlib.suppress(UserError):
            return bool(self.prompts.encode_action(action))
        return False
