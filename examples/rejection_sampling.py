"""Rejection sampling: after the warm start, the policy imitates the episodes that it has won."""

from comap_jax.data.episodes import Episode
from comap_jax.inference.requests import Program
from comap_jax.methods.acting import POLICY
from comap_jax.methods.refining import Refining
from comap_jax.methods.teaching import Likelihood, Writer
from comap_jax.training.checkpoints import State


class RejectionSampling(Refining):
    """`Refining` gives it its stages, a warm start by imitation, and its evaluated episode."""

    def round(self, number: int, state: State) -> State:
        h, settings = self.harness, self.config.rejection_sampling
        actor, write = self.actor(self.config.rollout), Writer(self.transcript)

        def attempt(task: str, opening: str) -> Program[Episode]:
            return actor.play(task, opening, h.max_steps, actor.decide_at_once)

        tasks = h.training_tasks(settings.episodes)
        episodes = h.play("rollouts", state, tasks, attempt, kind=Episode)
        won = [episode for episode in episodes if episode.success]
        h.log({"phase": "experience", "won": len(won)})
        if not won:
            return state

        lessons = [write.from_episode(episode, actions=True, states=False) for episode in won]
        policy, _ = h.fit("policy", state[POLICY], lessons, Likelihood(), settings)
        return {POLICY: policy}
