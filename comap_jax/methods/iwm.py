"""Implicit world modelling (arXiv 2510.08558).

The policy's own weights learn what actions lead to, and then imitate. It acts with no lookahead.
"""

import collections
import contextlib
import dataclasses
import random
from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode, Step
from comap_jax.data.transcript import History
from comap_jax.data.trees import Lesson
from comap_jax.errors import UserError
from comap_jax.inference.requests import Act, Fork, Program, Start
from comap_jax.methods.acting import POLICY, WORLD_MODEL, Actor
from comap_jax.methods.comap.returns import try_out
from comap_jax.methods.harness import Harness
from comap_jax.methods.sft import Sft
from comap_jax.methods.teaching import Likelihood, Writer
from comap_jax.methods.warm_starts import state_room
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record


class Branched(NamedTuple):
    """A demonstration, and for each of its steps some other actions with their real outcomes."""

    episode: Episode
    branches: list[list[Step]]


class Iwm(Sft):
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
    def stages(cls, config: ConfigDict) -> list[str]:
        return ["world_modelling", "imitation"]

    def reserve(self) -> int:
        return super().reserve() + state_room(self)

    def world_modelling(self, state: State) -> State:
        """The policy learns -log p(s' | s, a), for the expert's actions and for others."""
        h = self.harness
        tasks = [(task, 0) for task in h.env.tasks("train") if task in self.by_task]
        played = h.play("branches", state, tasks, self.replay, privileged=True, kind=list[Branched])
        branched = [each for of_task in played for each in of_task]
        replayed = {episode.task_id for episode, _ in branched}
        others = [e for e in h.demonstrations if e.task_id not in replayed]
        branched += [Branched(episode, [[] for _ in episode.steps]) for episode in others]

        lessons = list(map(self.lessons, branched))
        counts = {"outcomes": sum(map(len, lessons)), "unbranched_demonstrations": len(others)}
        h.log({"phase": "experience", **counts})
        policy, _ = h.fit("world_model", state[POLICY], lessons, Likelihood(), self.config.iwm)
        return {POLICY: policy}

    def imitation(self, state: State) -> State:
        """The very training that `sft` gets."""
        return self.warm_start(state)

    def replay(self, task: str, opening: str) -> Program[list[Branched]]:
        """Branches from each demonstration of a task."""
        branched, rng = [], random.Random(self.harness.seed("branches", task))
        for i, demonstration in enumerate(self.by_task[task]):
            if i:
                opening = yield Start(task)
            branched.append((yield from self.branch(demonstration, opening, rng)))
        return branched

    def branch(self, demonstration: Episode, opening: str, rng: random.Random) -> Program[Branched]:
        """Every observation is the game's own, whatever the demonstration recorded."""
        history, steps, branches = self.transcript.start(opening), [], []
        for step in demonstration.steps:
            tried = []
            if not step.random:
                for action in (yield from self.alternatives(history, step.action, rng)):
                    tried.append(Step(action, (yield from try_out(action))))
            outcome = yield Act(step.action)
            steps.append(dataclasses.replace(step, observation=outcome.observation))
            branches.append(tried)
            if outcome.done:
                break
            reply = self.transcript.say(step.action, step.thought)
            history = self.transcript.extend(history, reply.tokens, outcome.observation)
        real = dataclasses.replace(demonstration, initial_observation=opening, steps=tuple(steps))
        return Branched(real, branches)

    def alternatives(self, history: History, expert: str, rng: random.Random) -> Program[list[str]]:
        """Admissible actions at random or, where the game lists none, the policy's own samples."""
        env, count = self.harness.env, self.config.iwm.branches
        if env.lists_actions:
            with contextlib.closing((yield Fork())) as game:
                actions = game.admissible_actions()
        else:
            actor, actions = Actor(self.transcript, self.config, temperature=1.0, top_p=1.0), []
            for _ in range(2 * count):
                actions.append((yield from actor.draft(history)).action)
        others = sorted(set(map(env.command, actions)) - {env.command(expert), ""})
        others = list(filter(self._can_say, others))
        return rng.sample(others, min(count, len(others)))

    def lessons(self, branched: Branched) -> list[Lesson]:
        """One for each outcome. No action comes with a thought, which would mark the expert's."""
        write, say = Writer(self.transcript), self.transcript.say
        steps = zip(self.transcript.replay(branched.episode), branched.branches, strict=True)
        return [
            [write.state(history, say(step.action).tokens, step.observation)]
            for (history, _, taken), tried in steps
            for step in (taken, *tried)
        ]

    def held_out_losses(self, state: State, episodes: Sequence[Episode]) -> Record:
        """The policy is its own world model."""
        return super().held_out_losses({**state, WORLD_MODEL: state[POLICY]}, episodes)

    def _can_say(self, action: str) -> bool:
        with contextlib.suppress(UserError):
            return bool(self.transcript.say(action))
        return False
