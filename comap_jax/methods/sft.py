"""Supervised fine-tuning: the policy imitates the demonstrations, and acts with no lookahead."""

import functools
from collections.abc import Sequence

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode
from comap_jax.inference.requests import Program
from comap_jax.methods.acting import POLICY
from comap_jax.methods.base import Method
from comap_jax.methods.teaching import Likelihood, Writer
from comap_jax.model.transformer import Variables
from comap_jax.training.checkpoints import State


class Sft(Method):
    @classmethod
    def stages(cls, config: ConfigDict) -> list[str]:
        return ["warm_start"]

    def warm_start(self, state: State) -> State:
        h, write = self.harness, Writer(self.transcript)
        lessons = [write.from_episode(e, actions=True, states=False) for e in h.demonstrations]
        settings = self.config.warm_start.policy
        policy, _ = h.fit("policy", state[POLICY], lessons, Likelihood(), settings)
        return {**state, POLICY: policy}

    def attempts(
        self, phase: str, policy: Variables, tasks: Sequence[tuple[str, int]]
    ) -> list[Episode]:
        """Plays each (task, sample) with no lookahead, sampling as in training."""
        h, actor = self.harness, self.actor(self.config.rollout)
        play = functools.partial(actor.play, max_steps=h.max_steps, decide=actor.decide_at_once)
        return h.play(phase, {POLICY: policy}, tasks, play, kind=Episode)

    def episode(self, task: str, opening: str) -> Program[Episode]:
        actor = self.actor(self.config.eval)
        return actor.play(task, opening, self.harness.max_steps, actor.decide_at_once)
